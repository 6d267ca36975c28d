package apiclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/klog/v2"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
)

// A watch on which nothing arrives is either idle or stuck in a proxy. To tell which, it is closed after
// longestSilence, and the informer's next watch gets shortWatch as its time-out: a server that ends it
// on time is alive. Resuming a watch needs no list. The sum of both must stay below StaleAfter.
const (
	longestSilence = 15 * time.Second
	shortWatch     = 10 * time.Second
)

func (t *transport) watch(req *http.Request, info *request.RequestInfo) (*http.Response, error) {
	query := req.URL.Query()
	stopped, _ := req.Context().Value(temporaryKey{}).(<-chan struct{})
	key := informerKey{schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}.String(), info.Namespace, query.Get("labelSelector"), query.Get("fieldSelector"), stopped}
	informer, quiet := t.Watches.stateOf(key)
	if quiet && !query.Has("sendInitialEvents") {
		query.Set("timeoutSeconds", strconv.Itoa(int(shortWatch.Seconds())))
		req = withQuery(req, query)
	}
	response, err := t.sendUntilAnswered(req, longestSilence)
	if err == nil && response.StatusCode == http.StatusOK {
		t.Watches.mu.Lock()
		defer t.Watches.mu.Unlock()
		informer.open = &watchBody{ReadCloser: response.Body, mu: &t.Watches.mu, informer: informer, opened: time.Now()}
		response.Body = informer.open
	}
	return response, err
}

// watchBody is one watch. It keeps its informer's state up to date, under the lock of Watches.
type watchBody struct {
	io.ReadCloser
	mu            *sync.Mutex
	informer      *informerState
	opened, heard time.Time
	// busy is set if data arrived early in the watch. Late data proves no activity: the server sends a bookmark before it ends even an idle watch.
	busy bool
}

func (b *watchBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	b.mu.Lock()
	defer b.mu.Unlock()
	if n > 0 {
		b.heard, b.busy = time.Now(), b.busy || time.Since(b.opened) < shortWatch/2
	}
	if errors.Is(err, errSilent) || errors.Is(err, io.EOF) {
		b.end(err)
		return n, io.EOF // Any other error would make the informer list again.
	}
	return n, err
}

func (b *watchBody) Close() error {
	b.mu.Lock()
	b.end(nil)
	b.mu.Unlock()
	return b.ReadCloser.Close()
}

// end takes io.EOF if the server ended the watch, errSilent if it was cut for its silence, and nil if it broke off.
func (b *watchBody) end(cause error) {
	v, now := b.informer, time.Now()
	if v.open != b {
		return
	}
	settled := now.Sub(b.opened) >= settleTime
	if v.current = v.currentAt(now); settled && errors.Is(cause, io.EOF) {
		v.current = now
	}
	v.open, v.quiet = nil, errors.Is(cause, errSilent) || !settled || v.quiet && !b.busy
}

const (
	// StaleAfter is how long an informer may go without a sign that its watch works before it counts as stalled.
	StaleAfter = 30 * time.Second
	// A watch from an expired resource version opens normally and ends at once, so only a watch that lasts for settleTime counts as working.
	settleTime = 2 * time.Second
)

// Watches follows every informer's watch, to tell how out of date its cache may be.
type Watches struct {
	mu  sync.Mutex
	all map[informerKey]*informerState
}

// informerKey identifies an informer. The resource is not enough: several informers watch pods, and several Leases.
type informerKey struct {
	resource, namespace, labelSelector, fieldSelector string
	// stopped is closed when a Temporary informer ends. It is nil for the others.
	stopped <-chan struct{}
}

type temporaryKey struct{}

// Temporary marks informers that end with ctx, before the scheduler does. They are then forgotten, and do not count as stalled.
func Temporary(ctx context.Context) context.Context {
	return context.WithValue(ctx, temporaryKey{}, ctx.Done())
}

type informerState struct {
	// current is when the informer's cache was last known to be up to date, not counting the open watch.
	current time.Time
	// open is nil between two watches.
	open *watchBody
	// quiet is set if the last watch was idle or stuck, or expired.
	quiet bool
}

// currentAt returns when the cache was last known to be up to date. An open watch may be stuck, so only data that arrived counts.
func (v *informerState) currentAt(now time.Time) time.Time {
	if v.open == nil || now.Sub(v.open.opened) < settleTime || v.open.heard.IsZero() {
		return v.current
	}
	return v.open.heard
}

// stateOf returns an informer's state, and whether its last watch was quiet.
func (s *Watches) stateOf(key informerKey) (_ *informerState, quiet bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.all[key] == nil {
		s.all[key] = &informerState{current: time.Now()}
	}
	return s.all[key], s.all[key].quiet
}

// Ages returns, for each watched resource, how long ago its cache was last known to be up to date.
func (s *Watches) Ages() map[string]time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, ages := time.Now(), map[string]time.Duration{}
	for key, v := range s.all {
		select {
		case <-key.stopped:
			delete(s.all, key)
		default:
			ages[key.resource] = max(ages[key.resource], now.Sub(v.currentAt(now)))
		}
	}
	return ages
}

// CurrentSince reports whether there are watches, and each has been seen to work after that moment.
func (s *Watches) CurrentSince(moment time.Time) bool {
	limit := time.Since(moment)
	ages := slices.Collect(maps.Values(s.Ages()))
	return len(ages) > 0 && slices.Max(ages) < limit
}

// Check returns an error that names the resources whose watch has stalled, or nil.
func (s *Watches) Check() error {
	ages := s.Ages()
	maps.DeleteFunc(ages, func(_ string, age time.Duration) bool { return age < StaleAfter })
	if len(ages) == 0 {
		return nil
	}
	return fmt.Errorf("the cache of %s has stalled: no watch has worked for %s or more", strings.Join(slices.Sorted(maps.Keys(ages)), ", "), StaleAfter)
}

// Report updates metrics.CacheAge, and logs when a watch stalls or recovers, until ctx ends.
func (s *Watches) Report(ctx context.Context) {
	logger := klog.FromContext(ctx)
	var reported map[string]time.Duration
	var wasStalled bool
	wait.UntilWithContext(ctx, func(context.Context) {
		ages := s.Ages()
		for resource := range reported {
			if _, watched := ages[resource]; !watched {
				metrics.CacheAge.DeleteLabelValues(resource)
			}
		}
		for resource, age := range ages {
			metrics.CacheAge.WithLabelValues(resource).Set(age.Seconds())
		}
		err := s.Check()
		if err != nil && !wasStalled {
			logger.Error(err, "This replica's cache of the cluster is out of date")
		} else if err == nil && wasStalled {
			logger.Info("This replica's cache of the cluster is current again")
		}
		reported, wasStalled = ages, err != nil
	}, time.Second)
}
