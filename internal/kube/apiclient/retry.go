package apiclient

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

const (
	retryInterval = 500 * time.Millisecond
	// A request that fails later than this may have cost the server work, and is not repeated here.
	quickFailure = time.Second
	// A server that has just started refuses everyone until it has loaded its RBAC rules.
	warmUp = 15 * time.Second
)

// retrier hides an unreachable API server from informers. Their own back-off
// grows to a minute, so they would notice its return late.
type retrier struct {
	// lastFailure is when a request last found no server, in Unix milliseconds.
	lastFailure atomic.Int64
	log         rate.Sometimes
}

// do sends a list or a watch until a server answers it.
func (o *retrier) do(req *http.Request, send func(*http.Request) (*http.Response, error)) (*http.Response, error) {
	ctx := req.Context()
	for {
		sent := time.Now()
		response, err := send(req)
		if ctx.Err() != nil {
			return response, err
		}
		if cause := unreachable(response, err, time.Since(sent)); cause != nil {
			o.lastFailure.Store(time.Now().UnixMilli())
			o.log.Do(func() { klog.FromContext(ctx).Error(cause, "Cannot reach the API server; trying again every second") })
		} else if err != nil || !o.warmingUp(response) {
			return response, err
		}
		if err == nil {
			_ = response.Body.Close() // Nothing in it is of use.
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(wait.Jitter(retryInterval, 1)):
		}
	}
}

// unreachable returns nil unless the request never got to an API server.
func unreachable(response *http.Response, err error, took time.Duration) error {
	if err != nil {
		if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" || errors.Is(err, errSilent) || took < quickFailure {
			return err
		}
		return nil
	}
	// A load balancer with no backend answers 502 or 503. The API server's own 503 has a Retry-After header.
	fromGateway := response.StatusCode == http.StatusBadGateway || response.StatusCode == http.StatusServiceUnavailable && response.Header.Get("Retry-After") == ""
	if fromGateway && took < quickFailure {
		return fmt.Errorf("the answer is %s", response.Status)
	}
	return nil
}

func (o *retrier) warmingUp(response *http.Response) bool {
	refused := response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden
	return refused && time.Since(time.UnixMilli(o.lastFailure.Load())) < warmUp
}
