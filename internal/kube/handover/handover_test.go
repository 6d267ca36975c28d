package handover

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/apiclient"
)

// These tests run client-go's elector on synctest's clock.

// server keeps one Lease and refuses a write over an old version, which client-go's fake does not.
type server struct {
	coordinationclient.LeaseInterface
	mu      sync.Mutex
	lease   coordinationv1.Lease
	version int
	leaders []string
}

func (s *server) Leases(string) coordinationclient.LeaseInterface { return s }

func (s *server) Get(context.Context, string, metav1.GetOptions) (*coordinationv1.Lease, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lease.DeepCopy(), nil
}

func (s *server) Update(_ context.Context, lease *coordinationv1.Lease, _ metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if lease.ResourceVersion != s.lease.ResourceVersion {
		return nil, apierrors.NewConflict(coordinationv1.Resource("leases"), lease.Name, errors.New("it has changed"))
	}
	if next := holder(lease); next != "" && next != holder(&s.lease) {
		s.leaders = append(s.leaders, next)
	}
	s.version++
	s.lease = *lease.DeepCopy()
	s.lease.ResourceVersion = strconv.Itoa(s.version)
	return s.lease.DeepCopy(), nil
}

// life is a replica's, in seconds of the test. Its watches work except from stuck until mended.
type life struct{ start, stuck, mended int }

type watches struct {
	life
	zero time.Time
}

func (v watches) at(second int) time.Time { return v.zero.Add(time.Duration(second) * time.Second) }

func (v watches) current() time.Time {
	if now := time.Now(); now.Before(v.at(v.stuck)) || !now.Before(v.at(v.mended)) {
		return now
	}
	return v.at(max(v.start, v.stuck))
}

func (v watches) CurrentSince(moment time.Time) bool { return v.current().After(moment) }

func (v watches) Check() error {
	if time.Since(v.current()) >= apiclient.StaleAfter {
		return errors.New("stalled")
	}
	return nil
}

func TestWhoLeads(t *testing.T) {
	const end = 600
	well := life{start: 1}
	for name, c := range map[string]struct {
		// The replicas are named a, b and c.
		replicas []life
		until    int
		leaders  []string
	}{
		"all are well":                     {[]life{{}, well}, end, []string{"a"}},
		"the leader stalls":                {[]life{{0, 10, end}, well}, 55, []string{"a", "b"}},
		"it recovers before that shows":    {[]life{{0, 10, 39}, well}, end, []string{"a"}},
		"it is alone":                      {[]life{{0, 10, end}}, end, []string{"a"}},
		"a standby comes later":            {[]life{{0, 10, end}, {start: 300}}, 315, []string{"a", "b"}},
		"only the standby stalls":          {[]life{{}, {1, 10, end}}, end, []string{"a"}},
		"both stall, the leader first":     {[]life{{0, 10, end}, {1, 35, end}}, end, []string{"a"}},
		"a new standby has the same fault": {[]life{{0, 10, end}, {300, 10, end}}, end, []string{"a"}},
		"both recover, the standby first":  {[]life{{0, 10, 225}, {1, 10, 200}}, end, []string{"a"}},
		"only the standby recovers":        {[]life{{0, 10, end}, {1, 10, 200}}, 245, []string{"a", "b"}},
		"the next leader stalls in turn":   {[]life{{0, 10, end}, {1, 100, end}, {start: 200}}, end, []string{"a", "b", "c"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, zero := &server{}, time.Now()
			for i, life := range c.replicas {
				ctx, resign := context.WithCancel(klog.NewContext(t.Context(), klog.Logger{}))
				lock := &resourcelock.LeaseLock{Client: s, LockConfig: resourcelock.ResourceLockConfig{Identity: string(rune('a' + i))}}
				Install(lock, watches{life, zero}, clock.RealClock{}, resign)
				time.AfterFunc(time.Duration(life.start)*time.Second, func() {
					leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
						Lock: lock, LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second, ReleaseOnCancel: true,
						Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}},
					})
				})
			}
			time.Sleep(time.Duration(c.until) * time.Second)
			s.mu.Lock()
			defer s.mu.Unlock()
			if !slices.Equal(s.leaders, c.leaders) || holder(&s.lease) != c.leaders[len(c.leaders)-1] {
				t.Errorf("%s: the leaders were %v, and now it is %q; want %v", name, s.leaders, holder(&s.lease), c.leaders)
			}
		})
	}
}
