package apiclient

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
)

const (
	// StaleAfter is how old a view may get before it counts as stalled.
	StaleAfter = 30 * time.Second
	// A watch from an expired version opens like any other, and ends at once. One that lasts this long works.
	settleTime = 2 * time.Second
)

// Watches follows every informer's watch, to tell how old its view of the cluster may be.
type Watches struct {
	clock clock.Clock

	mu  sync.Mutex
	all map[viewKey]*view
}

// viewKey tells informers apart. Several watch pods, and several Leases.
type viewKey struct {
	resource, namespace, labelSelector, fieldSelector string
	// stopped is closed when a Temporary informer ends. It is nil for the others.
	stopped <-chan struct{}
}

type temporaryKey struct{}

// Temporary is for informers that end with ctx, before the scheduler does. Their views end with them, and do not stall.
func Temporary(ctx context.Context) context.Context {
	return context.WithValue(ctx, temporaryKey{}, ctx.Done())
}

type view struct {
	// current is the last moment at which the view was known to be so, leaving out the open watch.
	current time.Time
	// open is nil between two watches.
	open *stream
	// quiet is set if the last watch was idle or stuck, or expired.
	quiet bool
}

// stream is one watch.
type stream struct {
	opened, heard time.Time
	// busy is set if something arrived early. The server sends a bookmark just before it ends even an idle watch.
	busy bool
}

// ending is how a watch ended.
type ending int

const (
	brokeOff ending = iota
	endedByServer
	cutForSilence
)

func newViews(clock clock.Clock) *Watches { return &Watches{clock: clock, all: map[viewKey]*view{}} }

// currentAt goes by what has arrived, since an open watch may be stuck.
func (v *view) currentAt(now time.Time) time.Time {
	if v.open == nil || now.Sub(v.open.opened) < settleTime || v.open.heard.IsZero() {
		return v.current
	}
	return v.open.heard
}

// asked notes a request for a watch, and reports whether the one before it was quiet.
func (s *Watches) asked(key viewKey) (quiet bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.all[key] == nil {
		s.all[key] = &view{current: s.clock.Now()}
	}
	return s.all[key].quiet
}

func (s *Watches) opened(key viewKey) *stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	watch := &stream{opened: s.clock.Now()}
	if v := s.all[key]; v != nil {
		v.open = watch
	}
	return watch
}

func (s *Watches) heard(watch *stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	watch.heard = s.clock.Now()
	watch.busy = watch.busy || watch.heard.Sub(watch.opened) < shortWatch/2
}

func (s *Watches) ended(key viewKey, watch *stream, how ending) {
	s.mu.Lock()
	defer s.mu.Unlock()
	v, now := s.all[key], s.clock.Now()
	if v == nil || v.open != watch {
		return
	}
	v.current = v.currentAt(now)
	if how == endedByServer && now.Sub(watch.opened) >= settleTime {
		v.current = now
	}
	v.open, v.quiet = nil, how == cutForSilence || now.Sub(watch.opened) < settleTime || v.quiet && !watch.busy
}

// Ages returns, for each watched resource, how long ago its view was last known to be current.
func (s *Watches) Ages() map[string]time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, ages := s.clock.Now(), map[string]time.Duration{}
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

// CurrentSince reports whether there are views, and each has been seen to work after that moment.
func (s *Watches) CurrentSince(moment time.Time) bool {
	limit := s.clock.Since(moment)
	ages := slices.Collect(maps.Values(s.Ages()))
	return len(ages) > 0 && slices.Max(ages) < limit
}

// Check names the resources whose view has stalled.
func (s *Watches) Check() error {
	ages := s.Ages()
	maps.DeleteFunc(ages, func(_ string, age time.Duration) bool { return age < StaleAfter })
	if len(ages) == 0 {
		return nil
	}
	return fmt.Errorf("the view of %s has stalled: no watch has worked for %s or more", strings.Join(slices.Sorted(maps.Keys(ages)), ", "), StaleAfter)
}

// Report keeps the metric, and logs when a view stalls or recovers, until ctx ends.
func (s *Watches) Report(ctx context.Context) {
	logger := klog.FromContext(ctx)
	var reported map[string]time.Duration
	for wasStalled := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-s.clock.After(time.Second):
		}
		ages := s.Ages()
		for resource := range reported {
			if _, watched := ages[resource]; !watched {
				metrics.ViewAge.DeleteLabelValues(resource)
			}
		}
		for resource, age := range ages {
			metrics.ViewAge.WithLabelValues(resource).Set(age.Seconds())
		}
		err := s.Check()
		if err != nil && !wasStalled {
			logger.Error(err, "This replica's view of the cluster is out of date")
		} else if err == nil && wasStalled {
			logger.Info("This replica's view of the cluster is current again")
		}
		reported, wasStalled = ages, err != nil
	}
}
