package worker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

func TestMain(m *testing.M) {
	// One default handler paces errors by a process-wide timestamp, which no fake clock agrees with.
	utilruntime.ErrorHandlers = nil
	os.Exit(m.Run())
}

// calls notes each reconcile as "key@time since the test began".
type calls struct {
	began time.Time
	mu    sync.Mutex
	seen  []string
}

func newCalls() *calls { return &calls{began: time.Now()} }

// note returns how many calls there have been.
func (c *calls) note(key string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seen = append(c.seen, fmt.Sprint(key, "@", time.Since(c.began)))
	return len(c.seen)
}

func (c *calls) succeed(_ context.Context, key string) error {
	c.note(key)
	return nil
}

func (c *calls) hang(ctx context.Context, key string) error {
	c.note(key)
	<-ctx.Done()
	return ctx.Err()
}

// want moves the fake clock by d, and checks all calls so far.
func (c *calls) want(t *testing.T, d time.Duration, want ...string) {
	t.Helper()
	time.Sleep(d)
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Equal(c.seen, want) {
		t.Errorf("got %v, want %v", c.seen, want)
	}
}

func TestKeysBeforeStartAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, c := NewQueue[string](t.Context(), ""), newCalls()
		q.Add("early")
		q.AddAfter("early", time.Second)
		q.Start(t.Context(), 1, c.succeed)
		q.Add("late")
		c.want(t, time.Hour, "late@0s")
	})
}

func TestTheShortestDelayCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, c := NewQueue[string](t.Context(), ""), newCalls()
		q.Start(t.Context(), 1, c.succeed)
		for _, delay := range []time.Duration{time.Minute, time.Second, time.Hour} {
			q.AddAfter("k", delay)
		}
		c.want(t, 2*time.Hour, "k@1s")
	})
}

func TestRetriesBackOffUntilASuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, c := NewQueue[string](t.Context(), ""), newCalls()
		q.Start(t.Context(), 1, func(_ context.Context, key string) error {
			if n := c.note(key); n == 13 || n == 15 {
				return nil
			}
			return errors.New("refused")
		})
		q.Add("k")
		first := []string{
			"k@0s", "k@50ms", "k@150ms", "k@350ms", "k@750ms", "k@1.55s", "k@3.15s", "k@6.35s", "k@12.75s", "k@25.55s", "k@51.15s",
			"k@1m21.15s", "k@1m51.15s", // At most 30s apart.
		}
		c.want(t, time.Hour, first...)
		q.Add("k")
		c.want(t, time.Hour, append(first, "k@1h0m0s", "k@1h0m0.05s")...)
	})
}

func TestAnAttemptTimesOutAndIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, c := NewQueue[string](t.Context(), ""), newCalls()
		q.Start(t.Context(), 1, c.hang)
		q.Add("k")
		c.want(t, time.Minute, "k@0s", "k@30.05s")
	})
}

// synctest also fails the test if a goroutine outlives it.
func TestShutdownEndsAttemptsAndLeavesTheBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		q, c := NewQueue[string](ctx, ""), newCalls()
		q.Start(ctx, 2, c.hang)
		for _, key := range []string{"a", "a", "b", "no worker is free"} {
			q.Add(key)
			synctest.Wait()
		}
		stop()
		q.Add("after")
		c.want(t, time.Hour, "a@0s", "b@0s")
	})
}
