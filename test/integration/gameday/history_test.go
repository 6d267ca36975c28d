package gameday_test

import (
	"errors"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

// departure is the moment at which a pod that had a node was deleted.
type departure struct {
	pod *v1.Pod
	// reason is that of its DisruptionTarget condition, which says who did it.
	reason string
	// serving counts the other pods of its workload that were ready then.
	serving int
}

// The reasons for a departure.
const (
	evicted  = "EvictionByEvictionAPI"
	nodeLost = "DeletionByTaintManager"
)

// history follows every change to the namespace's pods, in the API server's order.
type history struct {
	f *fixture.Fixture

	mu         sync.Mutex
	pods       map[types.UID]*v1.Pod
	departures []departure
}

// recordHistory needs a namespace with no pods yet.
func recordHistory(f *fixture.Fixture) *history {
	f.T.Helper()
	none, err := f.Pods().List(f.Ctx, metav1.ListOptions{})
	f.Must(err)
	watcher, err := watchtools.NewRetryWatcherWithContext(f.Ctx, none.ResourceVersion, &cache.ListWatch{WatchFuncWithContext: f.Pods().Watch})
	f.Must(err)
	f.T.Cleanup(watcher.Stop)
	h := &history{f: f, pods: map[types.UID]*v1.Pod{}}
	go func() {
		for event := range watcher.ResultChan() {
			if pod, isPod := event.Object.(*v1.Pod); isPod {
				h.note(pod, event.Type == watch.Deleted)
			}
		}
	}()
	return h
}

func (h *history) note(pod *v1.Pod, gone bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !gone && pod.DeletionTimestamp == nil {
		h.pods[pod.UID] = pod
		return
	}
	_, lived := h.pods[pod.UID]
	delete(h.pods, pod.UID)
	if !lived || pod.Spec.NodeName == "" {
		return
	}
	left := departure{pod: pod}
	if _, condition := podutil.GetPodCondition(&pod.Status, v1.DisruptionTarget); condition != nil {
		left.reason = condition.Reason
	}
	for _, other := range h.pods {
		if appOf(other) == appOf(pod) && podutil.IsPodReady(other) {
			left.serving++
		}
	}
	h.departures = append(h.departures, left)
}

// take returns the departures since its last call.
func (h *history) take() (departures []departure) {
	h.f.T.Helper()
	marker := h.f.Pod(h.f.AddPod("marker-"+rand.String(8), sample.Scheduler("nobody")))
	h.f.Eventually("the watch to catch up", func() error {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.pods[marker.UID] == nil {
			return errors.New("not yet")
		}
		departures, h.departures = slices.Clone(h.departures), nil
		return nil
	})
	h.f.DeletePod(marker.Name)
	return departures
}
