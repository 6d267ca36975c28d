package order

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/flowcontrol"
	configv1 "k8s.io/kube-scheduler/config/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/controller"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

var key = cluster.Key{Namespace: "ns", Name: "owner", UID: "owner"}

// rig calls Reconcile by hand, on a fake clock.
type rig struct {
	*Controller
	t      *testing.T
	client *fake.Clientset
	clock  *clocktesting.FakeClock
	events *events.FakeRecorder
}

// newRig has a ReplicaSet with a pod in each of the zones, by falling cost.
func newRig(t *testing.T, inZones string, replicas int32, options ...sample.Option) *rig {
	t.Helper()
	objects := []runtime.Object{
		&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: key.Namespace}}, sample.Node("a", "a"), sample.Node("b", "b"),
		&appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, UID: key.UID}, Spec: appsv1.ReplicaSetSpec{Replicas: &replicas}},
	}
	for i, zone := range strings.Split(inZones, "") {
		pod := sample.Pod(fmt.Sprint(i), sample.OnNode(zone), sample.OwnedBy("apps/v1", "ReplicaSet"), sample.Set(settings.Spread, "even"))
		for key, value := range shares.CostAnnotations(int32(-64 * (i + 1))) {
			pod.Annotations[key] = value
		}
		pod.Namespace, pod.UID = key.Namespace, types.UID(pod.Name)
		sample.All(options...)(pod)
		objects = append(objects, pod)
	}
	r := &rig{t: t, client: fake.NewSimpleClientset(objects...), clock: clocktesting.NewFakeClock(time.Now()), events: events.NewFakeRecorder(10)}
	factory := informers.NewSharedInformerFactory(r.client, 0)
	cfg, err := config.Complete(&configv1.KubeSchedulerConfiguration{})
	r.must(err)
	counts := workloads.NewCache(factory, cluster.New(factory), r.clock, func([]*v1.Pod) {})
	r.Controller = NewController(t.Context(), controller.Parts{Config: cfg, Client: r.client, Informers: factory, State: cluster.New(factory), Recorder: r.events, Clock: r.clock, Workloads: counts,
		Request: func(_ context.Context, _ string, pod *v1.Pod, sharing *zones.Sharing) workloads.Request {
			return workloads.Request{Pod: pod, Sharing: sharing, Usable: func() workloads.Usable { return workloads.Usable{Admits: func(*v1.Node) bool { return true }} }}
		}})
	r.limiter = flowcontrol.NewFakeAlwaysRateLimiter()
	factory.Start(t.Context().Done())
	factory.WaitForCacheSync(t.Context().Done())
	counts.AwaitSync(t.Context())
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// after lets time pass, and wants one look to send so many patches and to ask for the next after again.
func (r *rig) after(passed time.Duration, patches int, again time.Duration) error {
	r.t.Helper()
	r.clock.Step(passed)
	r.client.ClearActions()
	got, err := r.Reconcile(r.t.Context(), key)
	sent := slices.DeleteFunc(r.client.Actions(), func(action clienttesting.Action) bool { return action.GetVerb() != "patch" })
	if len(sent) != patches || got != again {
		r.t.Errorf("got %d patches and another look after %s, want %d and %s", len(sent), got, patches, again)
	}
	return err
}

// touch annotates a pod, and waits until the cache has seen that and all before it.
func (r *rig) touch() {
	r.clock.Step(time.Nanosecond)
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"touched":%q}}}`, r.clock.Now())
	_, err := r.client.CoreV1().Pods(key.Namespace).Patch(r.t.Context(), "0", types.MergePatchType, patch, metav1.PatchOptions{})
	r.must(err)
	r.must(wait.PollUntilContextTimeout(r.t.Context(), time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		return r.Workloads.Newest(key, func(pod *v1.Pod) bool { return pod.Annotations["touched"] == r.clock.Now().String() }) != nil, nil
	}))
}

func TestAnOrderIsMendedOnceWhenItIsSteady(t *testing.T) {
	r := newRig(t, "aabb", 4)
	r.must(r.after(time.Second, 0, Steady-time.Second))
	r.must(r.after(Steady-time.Second, 1, 0))
	r.touch()
	r.must(r.after(Steady, 0, 0))
}

func TestAWorkloadThatIsNeverSteadyIsMendedInTheEnd(t *testing.T) {
	r := newRig(t, "aabb", 4)
	for range Overdue / (2 * time.Second) {
		r.must(r.after(2*time.Second, 0, Steady-2*time.Second))
		r.touch()
	}
	r.must(r.after(2*time.Second, 1, 0))
}

func TestWhatIsLeftAlone(t *testing.T) {
	for name, option := range map[string]sample.Option{
		"another scheduler's": sample.Scheduler(v1.DefaultSchedulerName),
		"no share":            sample.Set(settings.Spread, ""),
		"invalid":             sample.Set(settings.Spread, "a=x"),
		"the author's cost":   sample.Annotation(settings.DeletionCost, ""),
		"a Job's":             sample.OwnedBy("batch/v1", "Job"),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "aabb", 4, option)
			r.must(r.after(Steady, 0, 0))
		})
	}
	t.Run("half scaled down", func(t *testing.T) {
		r := newRig(t, "aabb", 2)
		r.must(r.after(Steady, 0, Overdue))
	})
}

func withoutCost(pod *v1.Pod) { delete(pod.Annotations, v1.PodDeletionCost) }

func TestALongPlanIsSentInBatches(t *testing.T) {
	r := newRig(t, strings.Repeat("ab", maxBatch), 2*maxBatch, withoutCost)
	// The fake client's watch cannot hold so many events.
	r.client.PrependReactor("patch", "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, nil })
	r.must(r.after(Steady, maxBatch, Steady))
}

func TestAConflictEndsThePlan(t *testing.T) {
	r, pods := newRig(t, "aaaabbbb", 8), v1.Resource("pods")
	refusal := apierrors.NewConflict(pods, "", errors.New("changed"))
	r.client.PrependReactor("patch", "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, refusal })
	r.must(r.after(Steady, 1, Steady))
}

func TestRefusedPatchesBackOff(t *testing.T) {
	for _, refusal := range []error{apierrors.NewForbidden(v1.Resource("pods"), "", errors.New("no right")), apierrors.NewInvalid(schema.GroupKind{}, "", nil)} {
		r := newRig(t, strings.Repeat("ab", maxBatch), 2*maxBatch, withoutCost)
		r.client.PrependReactor("patch", "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, refusal })
		if err := r.after(Steady, maxRefusals, 0); err == nil || len(r.events.Events) != maxRefusals || !strings.Contains(<-r.events.Events, "FailedMend") {
			t.Errorf("got %v, want an error to back off on, and Events", err)
		}
	}
}

func TestOlderPodsGetACostUnlessTheyOptOut(t *testing.T) {
	r := newRig(t, "aabb", 4, func(pod *v1.Pod) {
		switch pod.Name {
		case "0": // The gate let it through before its Namespace had a share.
			pod.Spec.SchedulerName = v1.DefaultSchedulerName
			withoutCost(pod)
		case "2":
			sample.Set(settings.Spread, "")(pod)
			withoutCost(pod)
		}
	})
	r.must(r.after(Steady, 1, 0))
	if patched := r.client.Actions()[0].(clienttesting.PatchAction).GetName(); patched != "0" {
		t.Errorf("patched %s", patched)
	}
	if r.allBeyond != 0 || len(r.beyond) != 1 {
		t.Errorf("gauges: %v", r.beyond)
	}
}
