package nominations

import (
	"fmt"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// PreemptionBackoff is the back-off from preemption for a pod or a gang, after each time that another scheduler took the room it had freed.
var PreemptionBackoff = upstream.Backoff{Initial: 30 * time.Second, Max: 10 * time.Minute}

// Contested notices when another scheduler takes room that one of our pods has freed by preemption.
type Contested struct {
	serves func(schedulerName string) bool
	clock  clock.PassiveClock

	mu   sync.Mutex
	pods map[types.UID]*preemptor
}

type preemptor struct {
	// node is the nominated node, or "". residents are the pods that it had at the nomination.
	node      string
	residents sets.Set[types.UID]
	losses    int
	pause     Pause
}

// Pause keeps a pod from preempting. It still takes any room that is free.
type Pause struct {
	Until  time.Time
	Reason string
}

// NewContested returns a Contested. serves reports whether a scheduler name is one of ours.
func NewContested(serves func(schedulerName string) bool, clock clock.PassiveClock) *Contested {
	metrics.PreemptionsLost.WithLabelValues().Add(0)
	return &Contested{serves: serves, clock: clock, pods: map[types.UID]*preemptor{}}
}

// Nominated notes that the pod has begun to evict pods on node.
func (c *Contested) Nominated(pod types.UID, node fwk.NodeInfo) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pods[pod] == nil {
		c.pods[pod] = &preemptor{}
	}
	p := c.pods[pod]
	p.node, p.residents = node.Node().Name, sets.New[types.UID]()
	for _, resident := range node.GetPods() {
		p.residents.Insert(resident.GetPod().UID)
	}
}

// Withdrawn notes that the pod's nomination has ended, so that later arrivals on that node do not count as taking its room.
func (c *Contested) Withdrawn(pod types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.pods[pod]; p != nil {
		p.node, p.residents = "", nil
	}
}

// Forget drops a pod that is bound or gone.
func (c *Contested) Forget(pod types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.pods, pod)
}

// Paused reports whether a pod that found no node must not preempt now. It starts a pause if the pod's nominated room was taken.
func (c *Contested) Paused(logger klog.Logger, pod *v1.Pod, snapshot fwk.NodeInfoLister, refused fwk.NodeToStatusReader) (Pause, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.pods[pod.UID]; p != nil {
		if c.checkRoom(logger, p, pod, snapshot, refused); c.clock.Now().Before(p.pause.Until) {
			return p.pause, true
		}
	}
	return Pause{}, false
}

// checkRoom starts a pause if the pod's nominated room has been taken.
func (c *Contested) checkRoom(logger klog.Logger, p *preemptor, pod *v1.Pod, snapshot fwk.NodeInfoLister, refused fwk.NodeToStatusReader) {
	node, err := snapshot.Get(p.node)
	// With any other code, the node is ruled out whatever runs on it.
	if err != nil || refused.Get(p.node).Code() != fwk.Unschedulable {
		return
	}
	taker := c.takenBy(pod, node, p.residents)
	if taker == "" {
		return
	}
	p.losses++
	until := c.clock.Now().Add(PreemptionBackoff.After(p.losses))
	p.pause = Pause{until, fmt.Sprintf("preemption: backing off until %s, because another scheduler, %s, took the room that was freed on node %q",
		until.UTC().Format(time.RFC3339), message.Quote(taker), p.node)}
	logger.V(2).Info("Another scheduler took the pod's nominated room", "pod", klog.KObj(pod), "node", p.node, "scheduler", taker, "pausedUntil", until)
	metrics.PreemptionsLost.WithLabelValues().Inc()
	p.node, p.residents = "", nil
}

// takenBy returns the name of another scheduler that has put a lower-priority pod on node since the nomination, or "".
// It also returns "" while a victim is still terminating, since the room that this frees may be enough.
func (c *Contested) takenBy(pod *v1.Pod, node fwk.NodeInfo, residents sets.Set[types.UID]) (schedulerName string) {
	for _, info := range node.GetPods() {
		switch other := info.GetPod(); {
		case corev1helpers.PodPriority(other) >= corev1helpers.PodPriority(pod):
		case upstream.IsPreempted(other):
			return ""
		case !residents.Has(other.UID) && !c.serves(other.Spec.SchedulerName):
			schedulerName = other.Spec.SchedulerName
		}
	}
	return schedulerName
}
