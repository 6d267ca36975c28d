// Package worker is the skeleton of a controller: informer events, and a workqueue.
package worker

import (
	"context"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

// Queue hands keys to a reconcile function, and retries those that fail.
//
// Keys added before Start are dropped: informers also run on standby replicas,
// where nothing would ever drain them.
type Queue[K comparable] struct {
	name    string
	queue   workqueue.TypedRateLimitingInterface[K]
	running atomic.Bool
}

// NewQueue returns a queue that shuts down with ctx. Its name shows in the workqueue metrics.
func NewQueue[K comparable](ctx context.Context, name string) *Queue[K] {
	retries := workqueue.NewTypedItemExponentialFailureRateLimiter[K](50*time.Millisecond, 30*time.Second)
	queue := workqueue.NewTypedRateLimitingQueueWithConfig(retries, workqueue.TypedRateLimitingQueueConfig[K]{Name: name})
	context.AfterFunc(ctx, queue.ShutDown)
	return &Queue[K]{name: name, queue: queue}
}

// Add queues key now.
func (q *Queue[K]) Add(key K) { q.AddAfter(key, 0) }

// AddAfter queues key after delay. Of several delays for one key, the shortest counts.
func (q *Queue[K]) AddAfter(key K, delay time.Duration) {
	if q.running.Load() {
		q.queue.AddAfter(key, delay)
	}
}

// Start begins to accept keys, and starts workers that run until ctx ends. The caller then queues what was dropped until now.
func (q *Queue[K]) Start(ctx context.Context, workers int, reconcile func(context.Context, K) error) {
	q.running.Store(true)
	for range workers {
		go func() {
			for q.next(ctx, reconcile) {
			}
		}()
	}
}

func (q *Queue[K]) next(ctx context.Context, reconcile func(context.Context, K) error) bool {
	key, shutDown := q.queue.Get()
	if shutDown {
		return false
	}
	defer q.queue.Done(key)
	const timeout = 30 * time.Second
	attempt, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := reconcile(attempt, key)
	if err == nil {
		q.queue.Forget(key)
	} else if ctx.Err() == nil {
		utilruntime.HandleErrorWithContext(ctx, err, "Will retry", "controller", q.name, "key", key)
		q.queue.AddRateLimited(key)
	}
	return ctx.Err() == nil
}

// Observe calls changed for each of an informer's events. before is nil for a new object, and after for a deleted one.
func Observe[T cache.Object](informer cache.TypedSharedIndexInformer[T], changed func(before, after T)) cache.ResourceEventHandlerRegistration {
	return observe(informer, true, changed)
}

// ObserveChanges is Observe without the objects of the informer's first list.
func ObserveChanges[T cache.Object](informer cache.TypedSharedIndexInformer[T], changed func(before, after T)) {
	observe(informer, false, changed)
}

func observe[T cache.Object](informer cache.TypedSharedIndexInformer[T], withFirstList bool, changed func(before, after T)) cache.ResourceEventHandlerRegistration {
	var none T
	registration, err := informer.AddTypedEventHandler(cache.TypedResourceEventHandlerDetailedFuncs[T]{
		AddFunc: func(added T, inFirstList bool) {
			if withFirstList || !inFirstList {
				changed(none, added)
			}
		},
		UpdateFunc: changed,
		DeleteFunc: func(deleted cache.DeletedObject[T]) {
			if deleted.OptionalObj != none { // It is nil if the cache never held the object, and then no handler has seen it.
				changed(deleted.OptionalObj, none)
			}
		},
	})
	utilruntime.HandleError(err) // It fails only once the informer has stopped, and so the process is ending.
	return registration
}

// Outdated reports whether a write failed because its object has changed or gone. That is no fault: an event will tell of it.
func Outdated(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsConflict(err) }
