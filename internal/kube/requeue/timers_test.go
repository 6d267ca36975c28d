package requeue

import (
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func TestWhenATimerFires(t *testing.T) {
	for name, c := range map[string]struct {
		set   []time.Duration
		fires time.Duration
	}{
		"on time":                      {[]time.Duration{time.Minute}, time.Minute},
		"at once if it is overdue":     {[]time.Duration{-time.Minute}, 0},
		"early if it is far":           {[]time.Duration{24 * time.Hour}, 10 * time.Minute},
		"once, at the earliest of all": {[]time.Duration{time.Minute, time.Second, 2 * time.Minute}, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pod := podIn("team", "p")
				handle := newStubHandle(pod)
				timers := NewTimers(t.Context(), handle)
				handle.start(t)
				for _, d := range c.set {
					timers.Set(pod, time.Now().Add(d))
				}
				if c.fires > 0 {
					handle.wantRequeued(t, c.fires-1, "")
				}
				handle.wantRequeued(t, 1, "p")
				handle.wantRequeued(t, 48*time.Hour, "")
			})
		})
	}
}

func TestTimersRequeueOnlyPodsThatStillWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handle := newStubHandle(podIn("team", "waiting"), podIn("team", "bound-since", sample.OnNode("a1")))
		timers := NewTimers(t.Context(), handle)
		handle.start(t)
		timers.SetOnceCached([]*v1.Pod{podIn("team", "waiting"), podIn("team", "bound-since"), podIn("team", "deleted-since")})
		handle.wantRequeued(t, time.Second-1, "")
		handle.wantRequeued(t, 1, "waiting")
		handle.wantRequeued(t, time.Hour, "")
	})
}
