package gate

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	configv1 "k8s.io/kube-scheduler/config/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/controller"
	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

const holdOut = 2 * time.Minute

var (
	lifted   = time.Date(2026, 1, 2, 3, 0, 0, 0, time.UTC)
	workload = cluster.Key{Namespace: "ns", Name: "owner", UID: "owner"}
)

// holding is a Controller that is handed the versions of one pod, on a fake clock.
type holding struct {
	*Controller
	t       *testing.T
	clock   *clocktesting.FakeClock
	factory informers.SharedInformerFactory
	pod     *v1.Pod
	// answer is the API server's to a deletion.
	answer  error
	deletes int
	states  zones.States
}

func newHolding(t *testing.T) *holding {
	t.Helper()
	client := fake.NewSimpleClientset()
	h := &holding{t: t, clock: clocktesting.NewFakeClock(lifted), factory: informers.NewSharedInformerFactory(client, 0)}
	client.PrependReactor("delete", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		only := action.(clienttesting.DeleteAction).GetDeleteOptions().Preconditions
		if inBackoff := h.backoffOf(workload, h.clock.Now()) != nil; *only.UID != h.pod.UID || *only.ResourceVersion != h.pod.ResourceVersion || !inBackoff {
			t.Errorf("deleted with %v; a replacement would be let off: %v", only, inBackoff)
		}
		h.deletes++
		return true, nil, h.answer
	})
	resolve := func(_ string, pod *v1.Pod, namespace *v1.Namespace) (*placement.Decision, bool) {
		return new(decided(Input{Profile: &h.Config.Profiles[0], Pod: pod, Namespace: namespace}, zones.Situation{States: h.states}).Decision), true
	}
	request := func(_ context.Context, _ string, pod *v1.Pod, sharing *zones.Sharing) workloads.Request {
		return workloads.Request{Pod: pod, Sharing: sharing, States: h.states}
	}
	counts := workloads.NewCache(h.factory, cluster.New(h.factory), h.clock, func([]*v1.Pod) {})
	cfg, err := config.Complete(&configv1.KubeSchedulerConfiguration{})
	h.Controller = NewController(t.Context(), controller.Parts{
		Config: cfg, Client: client, Informers: h.factory, State: cluster.New(h.factory), Recorder: &events.FakeRecorder{}, Clock: h.clock, Resolve: resolve, Workloads: counts, Request: request,
	})
	if err = errors.Join(err, h.factory.Core().V1().Namespaces().Informer().GetStore().Add(&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "ns"}}),
		h.factory.Apps().V1().ReplicaSets().Informer().GetStore().Add(&appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "owner", UID: "owner"}})); err != nil {
		t.Fatal(err)
	}
	return h
}

func refused(pod *v1.Pod) {
	pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodScheduled, Status: v1.ConditionFalse, Reason: v1.PodReasonUnschedulable}}
}

// becomes shows the controller the pod's next version.
func (h *holding) becomes(options ...sample.Option) {
	record := shares.Record{Pod: "web", Domain: shares.Domain{Zone: "a"}, Required: true, Lifted: lifted, HoldOutSeconds: int64(holdOut.Seconds())}
	pod := sample.Pod("web", sample.OwnedBy("apps/v1", "ReplicaSet"), sample.Set(settings.Spread, "a"), sample.Set(settings.FallbackAfter, holdOut.String()),
		sample.Annotation(settings.Home, record.String()), sample.All(options...))
	pod.Namespace, pod.UID, pod.ResourceVersion = "ns", "web", h.clock.Now().String()
	if err := h.factory.Core().V1().Pods().Informer().GetStore().Add(pod); err != nil {
		h.t.Fatal(err)
	}
	h.podChanged(h.pod, pod)
	h.pod = pod
}

// after lets time pass, and wants so many deletions in all.
func (h *holding) after(passed time.Duration, deletes int) {
	h.t.Helper()
	h.clock.Step(passed)
	err := h.replace(h.t.Context(), cache.MetaObjectToName(h.pod))
	if h.deletes != deletes || err != nil && h.answer == nil {
		h.t.Fatalf("after %s: %d deletions and %v, want %d", h.clock.Since(lifted), h.deletes, err, deletes)
	}
}

func TestTheHoldOutBeginsWhenThePodIsRefused(t *testing.T) {
	h := newHolding(t)
	h.becomes()
	h.after(time.Hour, 0) // Its scheduler is down.
	h.becomes(refused)
	h.after(holdOut-time.Second, 0)
	h.becomes(refused, sample.Label("new", "reason"))
	h.after(time.Second, 1)
	if h.becomes(sample.OnNode("n")); len(h.refusedSince) > 0 {
		t.Error("the time is kept of a pod that has a node")
	}
}

// After a broken watch, a new pod of the same name comes as an update.
func TestTheHoldOutOfAPodThatANamesakeReplacesIsForgotten(t *testing.T) {
	h := newHolding(t)
	h.becomes(refused)
	record, _ := shares.RecordOf(h.pod)
	namesake := h.pod.DeepCopy()
	record.Pod, namesake.UID = "namesake", "namesake"
	namesake.Annotations[settings.Home] = record.String()
	h.podChanged(h.pod, namesake)
	if _, timed := h.refusedSince["namesake"]; !timed || len(h.refusedSince) != 1 {
		t.Errorf("timed are %v", h.refusedSince)
	}
}

// Nothing on the pod tells when its scheduler first refused it.
func TestANewLeaderCountsFromWhenItSeesThePodRefused(t *testing.T) {
	h := newHolding(t)
	h.clock.Step(time.Hour)
	h.becomes(refused)
	h.after(holdOut-time.Second, 0)
	h.after(time.Second, 1)
}

func TestWhenAnOutageEndsAHoldOut(t *testing.T) {
	labels := zones.Labels{sample.Zone}
	down := zones.NewStates(labels, []string{"b"}, []string{"a"}, nil)
	closed := zones.NewStates(labels, []string{"a", "b"}, nil, []zones.Closings{{Labels: labels, Zones: scope.NewSet("a")}})
	onOutage := sample.All(sample.Set(settings.FallbackAfter, "outage"),
		sample.Annotation(settings.Home, shares.Record{Pod: "web", Domain: shares.Domain{Zone: "a"}, Required: true, OnOutage: true}.String()))
	for name, tc := range map[string]struct {
		option  sample.Option
		states  zones.States
		deletes int
	}{
		"closed":                  {sample.All(), closed, 1},
		"down":                    {sample.All(), down, 0},
		"down, with outage":       {onOutage, down, 1},
		"in service, with outage": {onOutage, zones.States{}, 0},
		"closed, and now never":   {sample.Set(settings.FallbackAfter, "never"), closed, 0},
		"closed, its only zone":   {sample.Set(settings.Zones, "a"), closed, 0},
		"closed, and nominated":   {func(pod *v1.Pod) { pod.Status.NominatedNodeName = "n" }, closed, 0},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHolding(t)
			h.states = tc.states
			h.becomes(refused, tc.option)
			h.after(time.Second, tc.deletes)
		})
	}
}

func TestOutageEndsTheHoldOutForAHomeWithNoNode(t *testing.T) {
	h := newHolding(t)
	h.becomes(refused, sample.Set(settings.FallbackAfter, "outage"))
	h.after(zones.UnusableTimeout-time.Second, 0)
	h.after(time.Second, 1)
}

func TestWhichPodsAreNeverDeleted(t *testing.T) {
	for name, option := range map[string]sample.Option{
		"bound":               sample.OnNode("n"),
		"nominated":           func(pod *v1.Pod) { pod.Status.NominatedNodeName = "n" },
		"terminating":         func(pod *v1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) },
		"orphaned":            func(pod *v1.Pod) { pod.OwnerReferences = nil },
		"its ReplicaSet gone": func(pod *v1.Pod) { pod.OwnerReferences[0].UID = "earlier" },
		"a Job's":             sample.OwnedBy("batch/v1", "Job"),
		"never, after all":    sample.Set(settings.FallbackAfter, "never"),
		"longer, after all":   sample.Set(settings.FallbackAfter, "2h"),
		"another's record":    sample.Annotation(settings.Home, shares.Record{Pod: "other", HoldOutSeconds: 1}.String()),
		"only preferred":      sample.Annotation(settings.Home, shares.Record{Pod: "web"}.String()),
	} {
		t.Run(name, func(t *testing.T) {
			h := newHolding(t)
			h.becomes(refused, option)
			h.after(time.Hour, 0)
		})
	}
}

func TestOnlyADeletionThatMayHaveHappenedBeginsABackoff(t *testing.T) {
	pods, cause := v1.Resource("pods"), errors.New("a test")
	for answer, want := range map[error]bool{
		nil: true, cause: true, apierrors.NewInternalError(cause): true,
		apierrors.NewConflict(pods, "", cause): false, apierrors.NewForbidden(pods, "", cause): false, apierrors.NewNotFound(pods, ""): false,
	} {
		h := newHolding(t)
		h.answer = answer
		h.becomes(refused)
		h.after(holdOut, 1)
		if got := h.backoffOf(workload, h.clock.Now()) != nil; got != want {
			t.Errorf("%v: in a back-off: %v", answer, got)
		}
	}
}

func TestBackoffsGrowAndAreForgotten(t *testing.T) {
	r, now := newHolding(t), lifted
	var lengths []string
	// Each pause runs from the end of the last backoff.
	for _, pause := range []time.Duration{0, -time.Minute, 0, time.Minute, 0, 0, 0, time.Hour} {
		if last := r.backoffs[workload]; !last.Until.IsZero() {
			now = last.Until.Add(pause)
		}
		next, _ := r.beginBackoff(workload, holdOut, now)
		lengths = append(lengths, fmt.Sprint(next.Until.Sub(now).Minutes()))
	}
	if got := strings.Join(lengths, " "); got != "4 4 8 16 32 60 60 4" {
		t.Errorf("minutes: %s", got)
	}
}

func TestANewLeaderReadsABackoffOffThePods(t *testing.T) {
	h, backoff := newHolding(t), shares.Backoff{Until: lifted.Add(time.Minute), Round: 3}
	h.becomes(sample.OnNode("n"), sample.Annotation(settings.Home, shares.Record{Pod: "web", Backoff: backoff}.String()))
	if got := h.backoffOf(workload, lifted); got == nil || *got != backoff {
		t.Errorf("got %v", got)
	}
}

func TestWhetherAShareIsRequiredOrPreferred(t *testing.T) {
	for name, tc := range map[string]struct {
		option                     sample.Option
		holdOut                    time.Duration
		inBackoff, off, undecided  bool
		wantRequired, wantReplaces bool
	}{
		"no hold-out":            {},
		"never":                  {holdOut: zones.Never, inBackoff: true, wantRequired: true},
		"never, a Job":           {option: sample.OwnedBy("batch/v1", "Job"), holdOut: zones.Never, wantRequired: true},
		"a while":                {holdOut: holdOut, wantRequired: true, wantReplaces: true},
		"a while, a Job":         {option: sample.OwnedBy("batch/v1", "Job"), holdOut: holdOut},
		"a while, in a back-off": {holdOut: holdOut, inBackoff: true},
		"a while, the arg off":   {holdOut: holdOut, off: true},
		"a hard zone spread":     {option: sample.SpreadOver(sample.Zone, "app=web"), holdOut: zones.Never},
		"a hard host spread":     {option: hardSpread, holdOut: zones.Never, wantRequired: true},
		"a volume yet to be had": {holdOut: zones.Never, undecided: true},
	} {
		pod := sample.Pod("web", sample.OwnedBy("apps/v1", "ReplicaSet"))
		if tc.option != nil {
			tc.option(pod)
		}
		answer := workloads.Answer{Undecided: tc.undecided, Share: zones.Share{
			Sharing: &zones.Sharing{SplitBy: "pool", Allows: func(string) bool { return true }}, Home: shares.Domain{Zone: "a", Value: "spot"}, HoldOut: tc.holdOut, Strict: tc.holdOut == zones.Never,
		}}
		in := Input{Profile: &config.Profile{Zones: &zones.Policy{ReplacesGatedPods: !tc.off}}, Pod: pod, Decision: placement.Decision{Share: &answer}}
		if tc.inBackoff {
			in.Backoff = &shares.Backoff{}
		}
		got, terms := in.shareRecord(), affinity{}
		terms.addShare(sample.Zone, answer.Share, got)
		if got.Required != tc.wantRequired || (got.HoldOutSeconds > 0) != tc.wantReplaces || (len(terms.required) == 2) != got.Required || (len(terms.preferred) == 0) != got.Required {
			t.Errorf("%s: got %+v and %v", name, got, terms)
		}
	}
}
