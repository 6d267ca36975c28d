package gangs

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	schedulercache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

type fakeQueue struct {
	queue.SchedulingQueue
	active, asleep []*v1.Pod
}

func (q *fakeQueue) PodsInActiveQ() []*v1.Pod     { return q.active }
func (*fakeQueue) PodsInBackoffQ() []*v1.Pod      { return nil }
func (*fakeQueue) InFlightPods() []*v1.Pod        { return nil }
func (q *fakeQueue) UnschedulablePods() []*v1.Pod { return slices.Clone(q.asleep) }

func (q *fakeQueue) AddUnschedulablePodIfNotPresent(_ klog.Logger, info *framework.QueuedPodInfo, _ int64) error {
	q.asleep = append(q.asleep, info.Pod)
	return nil
}

func (q *fakeQueue) Activate(_ klog.Logger, pods map[string]*v1.Pod) {
	for _, pod := range pods {
		if i := slices.Index(q.asleep, pod); i >= 0 {
			q.asleep, q.active = slices.Delete(q.asleep, i, i+1), append(q.active, pod)
		}
	}
}

func (*fakeQueue) GetPod(string, string, *v1.PodSchedulingGroup) (*framework.QueuedPodInfo, bool) {
	return nil, true
}

func (*fakeQueue) MoveAllToActiveOrBackoffQueue(klog.Logger, fwk.ClusterEvent, any, any, queue.PreEnqueueCheck) {
}

type fakeCache struct{ schedulercache.Cache }

func (fakeCache) AddNode(klog.Logger, *v1.Node) {}

type fakeHandle struct {
	fwk.Handle
	client    kubernetes.Interface
	informers informers.SharedInformerFactory
}

func (h fakeHandle) SharedInformerFactory() informers.SharedInformerFactory { return h.informers }

func (h fakeHandle) ClientSet() kubernetes.Interface      { return h.client }
func (fakeHandle) GetWaitingPod(types.UID) fwk.WaitingPod { return nil }

type fakeProfile struct{ Profile }

func (fakeProfile) Packs(*v1.Pod) bool { return false }

// desk is a leading Coordinator with no scheduler around it, and no loop. It needs a synctest bubble.
type desk struct {
	*Coordinator
	t      *testing.T
	client *fake.Clientset
	queue  *fakeQueue
	store  cache.Indexer
	cache  schedulercache.Cache
}

func newDesk(t *testing.T) desk {
	d := desk{t: t, client: fake.NewSimpleClientset(), queue: &fakeQueue{}, store: cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)}
	sched := &scheduler.Scheduler{SchedulingQueue: d.queue, Cache: fakeCache{}}
	patient := upstream.WrapQueue(sched, upstream.DefaultBackoff, clock.RealClock{})
	d.cache = sched.Cache
	d.Coordinator = &Coordinator{
		Parts: Parts{Handle: fakeHandle{client: d.client, informers: informers.NewSharedInformerFactory(d.client, 0)}, Search: &search.Installed{Queue: patient}, Clock: clock.RealClock{}, Profile: func(name string) Profile {
			if name != sample.Pod("").Spec.SchedulerName {
				return nil
			}
			return fakeProfile{}
		}},
		ctx: t.Context(), pods: corelisters.NewPodLister(d.store), poked: make(chan struct{}, 1),
		machine: newMachine(clock.RealClock{}, klog.Logger{}, func(*gang) facts { return facts{spec: podgroups.Spec{MinMember: 1, Timeout: timeout}} }, heldRoom{}),
		turns:   turns{leading: true, finishedPlan: make(chan struct{})},
	}
	return d
}

func createdAt(at time.Time) sample.Option {
	return func(pod *v1.Pod) { pod.CreationTimestamp = metav1.NewTime(at) }
}

// put is an event of the pods' informer.
func (d desk) put(pod *v1.Pod) *v1.Pod {
	must(d.t, d.store.Add(pod))
	d.do(func() { d.sync(pod) })
	return pod
}

func (d desk) state(name string) *gang {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.gangs[named(name)]
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWhichPodsAreMembers(t *testing.T) {
	inPhase := func(phase v1.PodPhase) sample.Option { return func(pod *v1.Pod) { pod.Status.Phase = phase } }
	for name, test := range map[string]struct {
		change sample.Option
		stays  bool
	}{
		"waiting":                    {sample.All(), true},
		"bound":                      {sample.OnNode("n1"), true},
		"bound by another scheduler": {sample.All(sample.OnNode("n1"), sample.Scheduler("theirs")), true},
		"another scheduler's":        {sample.Scheduler("theirs"), false},
		"gated":                      {sample.Gate("example.com/gate"), false},
		"terminating":                {func(pod *v1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) }, false},
		"succeeded":                  {inPhase(v1.PodSucceeded), false},
		"failed":                     {inPhase(v1.PodFailed), false},
		"without its label":          {func(pod *v1.Pod) { pod.Labels = nil }, false},
		"replaced under its name":    {func(pod *v1.Pod) { pod.UID = "successor" }, false},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDesk(t)
			old := d.put(podNamed("a", sample.Gang("g")))
			must(t, d.store.Update(podNamed("a", sample.Gang("g"), test.change)))
			// A cycle may have an older pod than the informer.
			if turn := d.Turn(old); (d.state("g") != nil) != test.stays || !test.stays && turn.Refusal == nil {
				t.Errorf("got gang %+v and turn %+v", d.state("g"), turn)
			}
		})
	}
}

func TestAMemberIsHeldBackBeforeItsEventComes(t *testing.T) {
	d, member := newDesk(t), podNamed("a", sample.Gang("g"))
	must(t, d.store.Add(member))
	if d.MayQueue(member) || !d.MayQueue(podNamed("plain")) {
		t.Error("only the plain pod may be queued")
	}
}

func TestWhichEventsHaveAGangPlanned(t *testing.T) {
	for event, due := range map[fwk.ClusterEvent]bool{
		{Resource: fwk.AssignedPod, ActionType: fwk.Delete}:              true,
		{Resource: fwk.AssignedPod, ActionType: fwk.UpdatePodScaleDown}:  true,
		{Resource: fwk.AssignedPod, ActionType: fwk.UpdatePodLabel}:      true,
		{Resource: fwk.Node, ActionType: fwk.Add}:                        true,
		{Resource: fwk.ResourceSlice, ActionType: fwk.Update}:            true,
		{Resource: fwk.AssignedPod, ActionType: fwk.Add}:                 false,
		{Resource: fwk.AssignedPod, ActionType: fwk.UpdatePodToleration}: false,
		{Resource: fwk.UnscheduledPod, ActionType: fwk.Add}:              false,
	} {
		d := newDesk(t)
		d.put(podNamed("a", sample.Gang("g")))
		d.beginNow(d.first())
		woken := d.Changed(event, "n1")
		if due && !d.hasRivals(rank{}, time.Now()) {
			t.Errorf("%s: a gang may take room before the queue has woken its pods", event.Label())
		}
		woken()
		if g, _ := d.next(); (g != nil) != due {
			t.Errorf("%s: due is %t", event.Label(), !due)
		}
	}
}

func TestAGangIsPlannedWhenAPluginWakesAMember(t *testing.T) {
	d := newDesk(t)
	d.Search.Queue.Tell(d)
	member := map[string]*v1.Pod{"a": d.put(podNamed("a", sample.Gang("g")))}
	d.planned(d.beginNow(d.first()), planner.Outcome{Gap: &planner.Gap{}}, 0)
	d.Search.Queue.ForRetries().Activate(klog.Logger{}, member)
	if d.Search.Queue.ForTurns().Activate(klog.Logger{}, member); d.first() != nil {
		t.Error("the scheduler's own call makes it due")
	}
	if d.Search.Queue.Activate(klog.Logger{}, member); d.first() == nil {
		t.Error("it is not due")
	}
}

func TestAGangAndAPlainPodTakeTurns(t *testing.T) {
	for name, test := range map[string]struct {
		priority  int32
		age       time.Duration
		goesFirst bool
	}{
		"higher": {1, 0, true}, "older": {0, time.Hour, true}, "younger": {0, 0, false}, "lower": {-1, time.Hour, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d, plain := newDesk(t), podNamed("plain", sample.Priority(test.priority), createdAt(time.Now().Add(-test.age)))
				d.put(podNamed("a", sample.Gang("g"), createdAt(time.Now().Add(-time.Minute))))
				d.queue.active = []*v1.Pod{plain}
				if ready, _ := d.Ahead(plain); (ready == nil) != test.goesFirst {
					t.Errorf("the pod waits: %t", ready != nil)
				}
				if g := d.findRoom(); (g.phase == waiting) != test.goesFirst || d.Deferring(plain).Has("a") != test.goesFirst {
					t.Errorf("the gang is %s, and these holds give way: %v", g.phase, d.Deferring(plain))
				}
			})
		})
	}
}

// findRoom gives the next gang a plan for its member "a".
func (d desk) findRoom() *gang {
	g, _ := d.next()
	j := d.beginNow(g)
	j.contested = d.hasRivals(j.rank, j.began)
	d.planned(j, planner.Outcome{Plan: &planner.Plan{Seats: []planner.Seat{{Pod: g.members["a"].pod, Node: "n1"}}, Same: j.Kept != nil}}, 0)
	return g
}

func TestAGangKeepsRoomFromLaterPodsUntilItsRivalsHaveBeenTried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, older, younger := newDesk(t), podNamed("older", createdAt(time.Now().Add(-time.Hour))), podNamed("younger", createdAt(time.Now()))
		d.put(podNamed("a", sample.Gang("g"), createdAt(time.Now().Add(-time.Minute))))
		d.queue.active = []*v1.Pod{younger, older}
		g := d.findRoom()
		d.clusterChanged(podWent)
		if next, again := d.next(); next != nil || again != rivalsPoll {
			t.Errorf("the loop gets gang %v, and looks again in %v", next, again)
		}
		// The rival is queued behind it.
		if ready, _ := d.Ahead(younger); ready != nil || len(g.held) != 1 || d.Deferring(younger).Len() > 0 {
			t.Error("the younger pod must be tried at once, and find the room held")
		}
		d.queue.active = nil
		if next, _ := d.next(); next != g || d.Deferring(older).Len() > 0 {
			t.Error("the gang still defers")
		}
		// A cluster that keeps changing has rivals in the queue at every moment.
		if d.queue.active = []*v1.Pod{older}; d.findRoom().phase != seating {
			t.Error("it defers a second time")
		}
	})
}

func TestRivalsAreWokenForRoomOfWhichTheQueueHasYetToHear(t *testing.T) {
	for name, test := range map[string]struct {
		free  func(desk)
		woken string
	}{
		"nothing is new":          {func(desk) {}, ""},
		"a pod has lost its node": {func(d desk) { d.RoomFreed("n1") }, "high high-with-device"},
		"a device has come free":  {func(d desk) { d.foundSupply("n1") }, "high-with-device"},
		"that was long ago":       {func(d desk) { d.RoomFreed("n1"); time.Sleep(longestOffer) }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d, device := newDesk(t), func(pod *v1.Pod) { pod.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "gpu"}} }
				for _, pod := range []*v1.Pod{podNamed("high", sample.Priority(1)), podNamed("high-with-device", sample.Priority(1), device), podNamed("low", sample.Priority(-1), device)} {
					info := &framework.QueuedPodInfo{PodInfo: &framework.PodInfo{Pod: pod}}
					info.UnschedulablePlugins = sets.New("any")
					d.Search.Queue.AttemptBegins(info)
					must(t, d.Search.Queue.AddUnschedulablePodIfNotPresent(klog.Logger{}, info, 0))
				}
				time.Sleep(time.Millisecond)
				d.put(podNamed("a", sample.Gang("g")))
				test.free(d)
				if g := d.findRoom(); namesOf(d.queue.active) != test.woken || (g.phase == seating) != (test.woken == "") {
					t.Errorf("the gang is %s, and has woken %q", g.phase, namesOf(d.queue.active))
				}
			})
		})
	}
}

func TestEveryNodeIsOnOfferWhenAZoneChanges(t *testing.T) {
	d := newDesk(t)
	must(t, d.Handle.SharedInformerFactory().Core().V1().Nodes().Informer().GetStore().Add(sample.Node("n1", "a")))
	d.put(podNamed("a", sample.Gang("g")))
	g := d.first()
	d.planned(d.beginNow(g), planner.Outcome{Gap: &planner.Gap{}, Shortage: &planner.Shortage{}}, 0)
	if d.ZonesChanged(); d.first() != g || g.shortage() != nil || !d.isNewTo(g, "n1") {
		t.Error("want the gang due, its counts void, and the node on offer")
	}
}

func TestWhichEventsVoidAGangsCounts(t *testing.T) {
	for event, void := range map[fwk.ClusterEvent][2]bool{
		{Resource: fwk.DeviceClass, ActionType: fwk.Add}:      {true, true},
		{Resource: fwk.Node, ActionType: fwk.UpdateNodeLabel}: {false, true},
		{Resource: fwk.Node, ActionType: fwk.Add}:             {false, false},
	} {
		for started, want := range void {
			d := newDesk(t)
			d.learn = func(*gang) facts { return facts{spec: podgroups.Spec{MinMember: 1 + started}} }
			if d.put(podNamed("a", sample.Gang("g"))); started == 1 {
				d.put(podNamed("b", sample.Gang("g"), sample.OnNode("n1")))
			}
			d.planned(d.beginNow(d.first()), planner.Outcome{Gap: &planner.Gap{}, Shortage: &planner.Shortage{}}, 0)
			if d.Changed(event, ""); (d.state("g").shortage() == nil) != want {
				t.Errorf("%s, with %d members bound: want %t", event.Label(), started, want)
			}
		}
	}
}

func TestHowLongAPodWaitsForANode(t *testing.T) {
	o := offers{ahead: []offer{{}, {kept: sets.New("kept")}}}
	for _, test := range []struct {
		node         string
		waited, want time.Duration
	}{{"new", 0, moment}, {"new", moment, 0}, {"kept", 0, moment}, {"kept", moment, longestOffer - moment}, {"kept", longestOffer, 0}} {
		if got := o.Patience(test.node, test.waited); got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestAPodDoesNotTakeRoomOfWhichAGangHasYetToHear(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, node := newDesk(t), sample.Node("n1", "a")
		d.Search.Queue.Tell(d)
		d.put(podNamed("a", sample.Gang("g")))
		d.planned(d.beginNow(d.first()), planner.Outcome{Gap: &planner.Gap{}}, 0)

		// These are the two steps of kube-scheduler's event handler.
		d.cache.AddNode(klog.Logger{}, node)
		time.AfterFunc(time.Millisecond, func() {
			d.Search.Queue.MoveAllToActiveOrBackoffQueue(klog.Logger{}, fwk.ClusterEvent{Resource: fwk.Node, ActionType: fwk.Add}, nil, node, nil)
		})
		if ready, _ := d.Ahead(podNamed("low", sample.Priority(-1))); ready == nil {
			t.Error("the pod goes first")
		}
	})
}

func TestAPodWaitsForThePlannerOnlyForAMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, low, began := newDesk(t), podNamed("low", sample.Priority(-1)), time.Now()
		d.put(podNamed("a", sample.Gang("g")))
		g, _ := d.next()
		d.current = d.beginNow(g)
		time.Sleep(moment / 2)
		if ready, until := d.Ahead(low); ready == nil || until.Sub(began) != moment {
			t.Errorf("it waits until %v after the planner began", until.Sub(began))
		}
		time.Sleep(moment / 2)
		if ready, _ := d.Ahead(low); ready != nil {
			t.Error("it still waits")
		}
	})
}

func TestCyclesDoNotStopForAGangThatIsRuledOut(t *testing.T) {
	d := newDesk(t)
	d.put(podNamed("a", sample.Gang("g")))
	d.planned(d.beginNow(d.first()), planner.Outcome{Gap: &planner.Gap{}, Shortage: &planner.Shortage{}}, 0)
	d.clusterChanged(otherChange)
	if ready, _ := d.Ahead(podNamed("low", sample.Priority(-1))); ready != nil || d.first() == nil {
		t.Error("the pod waits, or the gang's reason is not brought up to date")
	}
}

func TestCyclesDoNotStopForAGangThatIsBeyondItsShare(t *testing.T) {
	d, low := newDesk(t), podNamed("low", sample.Priority(-1))
	d.put(podNamed("a", sample.Gang("g")))
	g := d.first()
	d.planned(d.beginNow(g), planner.Outcome{Gap: &planner.Gap{}}, time.Minute)
	d.await(g)
	if next, _ := d.next(); next != g {
		t.Fatal("it is not excused")
	}
	if ready, _ := d.Ahead(low); ready != nil {
		t.Error("the pod waits")
	}
}

func TestAPodStopsWaitingForAGangThatHasGone(t *testing.T) {
	d := newDesk(t)
	member := d.put(podNamed("a", sample.Gang("g")))
	ready, _ := d.Ahead(podNamed("low", sample.Priority(-1)))
	must(t, d.store.Delete(member))
	d.do(func() { d.sync(member) })
	d.next()
	select {
	case <-ready:
	default:
		t.Error("the pod waits for a gang that has gone")
	}
}

func TestDrainWaitsForReleasedBindings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t)
		var turns []Turn
		members := []*v1.Pod{d.put(podNamed("a", sample.Gang("g"))), d.put(podNamed("b", sample.Gang("other")))}
		for i, gang := range []string{"g", "other"} {
			d.planned(d.beginNow(d.state(gang)), planner.Outcome{Plan: &planner.Plan{Seats: []planner.Seat{{Pod: members[i], Node: "n1"}}}}, 0)
			turns = append(turns, d.Turn(members[i]))
		}
		if wait, refusal := d.Permit(members[0], "n1", turns[0]); wait || refusal != nil {
			t.Fatalf("got %t, %v", wait, refusal)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		began := time.Now()
		time.AfterFunc(time.Second, func() { d.Bound(members[0]) })
		if d.Drain(ctx); time.Since(began).Truncate(time.Second) != time.Second {
			t.Errorf("it took %v", time.Since(began))
		}
		if _, refusal := d.Permit(members[1], "n1", turns[1]); refusal == nil || slices.Contains(d.binding.UnsortedList(), "b") {
			t.Error("another gang is released")
		}
	})
}
