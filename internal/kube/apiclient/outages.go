package apiclient

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
)

const (
	retryInterval = 500 * time.Millisecond
	// A request that fails later than this may have cost the server work, and is not repeated here.
	quickFailure = time.Second
	// A server that has just started refuses everyone until it has loaded its RBAC rules.
	warmUp         = 15 * time.Second
	outageLogEvery = 30 * time.Second
)

// outages keeps informers from noticing that the API server is away. With each
// failure they would wait longer, up to a minute, and sleep through its return.
type outages struct {
	clock clock.Clock

	mu               sync.Mutex
	lastSeen, logged time.Time
}

// ride sends a list or a watch until a server answers it.
func (o *outages) ride(req *http.Request, send func(*http.Request) (*http.Response, error)) (*http.Response, error) {
	ctx := req.Context()
	for {
		sent := o.clock.Now()
		response, err := send(req)
		if ctx.Err() != nil {
			return response, err
		}
		if cause := unreachable(response, err, o.clock.Since(sent)); cause != nil {
			o.note(klog.FromContext(ctx), cause)
		} else if err != nil || !o.warmingUp(response) {
			return response, err
		}
		if err == nil {
			_ = response.Body.Close() // Nothing in it is of use.
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-o.clock.After(wait.Jitter(retryInterval, 1)):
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
	// What a load balancer says when it has no server. The API server's own 503 says when to retry.
	fromGateway := response.StatusCode == http.StatusBadGateway || response.StatusCode == http.StatusServiceUnavailable && response.Header.Get("Retry-After") == ""
	if fromGateway && took < quickFailure {
		return fmt.Errorf("the answer is %s", response.Status)
	}
	return nil
}

func (o *outages) note(logger klog.Logger, cause error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.lastSeen = o.clock.Now(); o.lastSeen.Sub(o.logged) >= outageLogEvery {
		o.logged = o.lastSeen
		logger.Error(cause, "Cannot reach the API server; trying again every second")
	}
}

func (o *outages) warmingUp(response *http.Response) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	refused := response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden
	return refused && o.clock.Since(o.lastSeen) < warmUp
}
