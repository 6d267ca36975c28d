package apiclient

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
)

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
	return fmt.Errorf("the view of %s has stalled: no watch has worked for %s or more", strings.Join(slices.Sorted(maps.Keys(ages)), ", "), StaleAfter)
}

// Report updates metrics.ViewAge, and logs when a watch stalls or recovers, until ctx ends.
func (s *Watches) Report(ctx context.Context) {
	logger := klog.FromContext(ctx)
	var reported map[string]time.Duration
	var wasStalled bool
	wait.UntilWithContext(ctx, func(context.Context) {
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
	}, time.Second)
}
