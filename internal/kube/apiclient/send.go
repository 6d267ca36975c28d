package apiclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// The API server gives up after a minute, so a request that is silent for longer is lost on the way.
const requestTimeout = 65 * time.Second

var errSilent = errors.New("no answer came in time")

// send fails with errSilent if the response does not begin within longestPause,
// or later pauses for longer than that. Its total time is not limited.
func (t *transport) send(req *http.Request, longestPause time.Duration) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	silence := time.AfterFunc(longestPause, func() { cancel(errSilent) })
	response, err := t.next.RoundTrip(req.WithContext(ctx))
	silence.Stop()
	if err != nil {
		cancel(err)
		return nil, context.Cause(ctx)
	}
	response.Body = &timedBody{ReadCloser: response.Body, ctx: ctx, cancel: cancel, silence: silence, longestPause: longestPause}
	return response, nil
}

type timedBody struct {
	io.ReadCloser
	ctx          context.Context
	cancel       context.CancelCauseFunc
	silence      *time.Timer
	longestPause time.Duration
}

func (b *timedBody) Read(buffer []byte) (int, error) {
	// The timer runs only while we wait for the server, so a slow reader does not cause a time-out.
	b.silence.Reset(b.longestPause)
	defer b.silence.Stop()
	n, err := b.ReadCloser.Read(buffer)
	if err != nil && errors.Is(context.Cause(b.ctx), errSilent) {
		err = errSilent
	}
	return n, err
}

func (b *timedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}

const (
	retryInterval = 500 * time.Millisecond
	// A request that fails later than this may have cost the server work, and is not repeated here.
	quickFailure = time.Second
	// A server that has just started refuses everyone until it has loaded its RBAC rules.
	warmUp = 15 * time.Second
)

// sendUntilAnswered sends a list or a watch, and so hides an unreachable API server from informers.
// Their own back-off grows to a minute, so they would notice its return late.
func (t *transport) sendUntilAnswered(req *http.Request, longestPause time.Duration) (*http.Response, error) {
	ctx := req.Context()
	for {
		sent := time.Now()
		response, err := t.send(req, longestPause)
		if ctx.Err() != nil {
			return response, err
		}
		if cause := unreachable(response, err, time.Since(sent)); cause != nil {
			t.lastFailure.Store(time.Now().UnixMilli())
			t.failureLog.Do(func() { klog.FromContext(ctx).Error(cause, "Cannot reach the API server; trying again every second") })
		} else if err != nil || !t.warmingUp(response) {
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

func (t *Traffic) warmingUp(response *http.Response) bool {
	refused := response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden
	return refused && time.Since(time.UnixMilli(t.lastFailure.Load())) < warmUp
}
