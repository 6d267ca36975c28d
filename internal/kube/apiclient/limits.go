package apiclient

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"k8s.io/apiserver/pkg/endpoints/request"
)

// The in-flight limit of each kind of request. Together they stay below the 245 concurrent requests that
// API Priority and Fairness allows all ordinary ServiceAccounts by default.
const (
	// MaxBindings also covers the patch of a pod's labels, which goes just before its Binding.
	MaxBindings    = 128
	maxEvents      = 16
	maxLeases      = 8
	maxOthers      = 32
	maxControllers = 16
)

const longestRetryAfter = 10 * time.Second

// limiter holds one token for each request in flight. Each kind of request has its own, so that slow
// Bindings do not delay the status patches of unschedulable pods, and Events delay nothing.
type limiter chan struct{}

type limiters struct {
	bindings, events, leases, others, controllers limiter
	// gangQueue lets only one gang member at a time wait for a token of bindings.
	gangQueue limiter
}

func newLimiters() limiters {
	return limiters{make(limiter, MaxBindings), make(limiter, maxEvents), make(limiter, maxLeases), make(limiter, maxOthers), make(limiter, maxControllers), make(limiter, 1)}
}

type controllerKey struct{}

// ForControllers gives requests the controllers' in-flight limit. Controllers serve other schedulers' pods too, which must not wait for our Bindings.
func ForControllers(ctx context.Context) context.Context {
	return context.WithValue(ctx, controllerKey{}, true)
}

type gangKey struct{}

// ForGangs marks requests as those of a gang's member. Thousands may come at once, and other pods must not queue behind them all.
func ForGangs(ctx context.Context) context.Context {
	return context.WithValue(ctx, gangKey{}, true)
}

func (l limiters) queueFor(ctx context.Context, wanted limiter) error {
	if wanted == l.bindings && ctx.Value(gangKey{}) != nil {
		if err := l.gangQueue.acquire(ctx); err != nil {
			return err
		}
		defer l.gangQueue.release()
	}
	return wanted.acquire(ctx)
}

func (l limiters) of(ctx context.Context, info *request.RequestInfo) limiter {
	switch {
	case ctx.Value(controllerKey{}) != nil:
		return l.controllers
	case info.Resource == "pods" && (info.Subresource == "binding" || info.Subresource == "" && info.Verb == "patch"):
		return l.bindings
	case info.Resource == "events":
		return l.events
	case info.Resource == "leases":
		return l.leases
	}
	return l.others
}

func (l limiter) acquire(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l limiter) release() { <-l }

// AwaitRoomToBind returns once a Binding could be sent, or ctx has ended.
func (t *Traffic) AwaitRoomToBind(ctx context.Context) {
	if t.limiters.bindings.acquire(ctx) == nil {
		t.limiters.bindings.release()
	}
}

func (t *transport) sendLimited(req *http.Request, l limiter) (*http.Response, error) {
	if err := t.limiters.queueFor(req.Context(), l); err != nil {
		if req.Body != nil {
			_ = req.Body.Close() // A RoundTripper must, and it is only memory.
		}
		return nil, err
	}
	response, err := t.sendWithTimeout(req)
	if err != nil {
		l.release()
		return nil, err
	}
	if response.StatusCode == http.StatusTooManyRequests {
		// The server is overloaded, so keep the token until Retry-After has passed, or another request would take this one's place.
		seconds, _ := strconv.Atoi(response.Header.Get("Retry-After")) // Zero without the header.
		t.clock.AfterFunc(min(time.Duration(max(seconds, 1))*time.Second, longestRetryAfter), l.release)
	} else {
		l.release()
	}
	return response, nil
}
