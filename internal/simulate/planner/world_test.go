package planner_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

const (
	gpu     v1.ResourceName = "example.com/gpu"
	ourGang                 = sample.GangLabel + "=g"
)

var (
	wholeNode      = asks("cpu=4")
	urgent         = sample.Priority(100)
	hostPort       = sample.HostPort(80, v1.ProtocolTCP)
	inOneZone      = sample.Group("1")
	inOneRack      = sample.PackBy(sample.Rack)
	inRackOrInZone = sample.PackBy(sample.Rack, sample.Zone)
)

// resources reads entries written as name=quantity, with "gpu" for that resource.
func resources(entries ...string) v1.ResourceList {
	list := v1.ResourceList{}
	for name, quantity := range sample.Map(entries...) {
		list[v1.ResourceName(strings.Replace(name, "gpu", string(gpu), 1))] = resource.MustParse(quantity)
	}
	return list
}

func asks(entries ...string) sample.Option {
	return func(pod *v1.Pod) { pod.Spec.Containers[0].Resources.Requests = resources(entries...) }
}

// counts are by the start of nodes' names. A node is named zone.rack.number, or zone.number if it has no rack. The zone "-" is none.
type counts map[string]int

// world is a cluster under the real framework, and one gang.
type world struct {
	testing.TB
	*plugintest.Scheduler
	planner.Request
	planner planner.Planner
	members []*v1.Pod
	running int
	// A hurried plan has used up half of its time. With a stepLimit, its time ends once it has looked at the context that often.
	hurried   bool
	stepLimit int
}

func newWorld(t testing.TB, s *plugintest.Scheduler) *world {
	return &world{TB: t, Scheduler: s, Request: planner.Request{Name: podgroups.Name{Namespace: plugintest.Namespace, Name: "g"}}}
}

type cases map[string]func(*world)

// run has the cases share a scheduler, since starting one takes longer than they do.
func (all cases) run(t *testing.T) {
	t.Parallel()
	s := plugintest.New(t, "")
	for _, name := range slices.Sorted(maps.Keys(all)) {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, s)
			defer w.empty()
			all[name](w)
		})
	}
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) empty() {
	for _, info := range w.Nodes() {
		node := info.Node()
		for _, pod := range slices.Clone(info.GetPods()) {
			w.RemovePod(pod.GetPod())
		}
		w.RemoveNode(node)
	}
	w.must(w.Informers.Policy().V1().PodDisruptionBudgets().Informer().GetStore().Replace(nil, ""))
}

// newNode has 4 CPUs, unless has says otherwise.
func newNode(name string, has ...string) *v1.Node {
	parts := strings.Split(name, ".")
	node := sample.Node(name, strings.TrimPrefix(parts[0], "-"))
	if len(parts) == 3 {
		node.Labels[sample.Rack] = parts[1]
	}
	maps.Copy(node.Status.Allocatable, resources(has...))
	return node
}

func (w *world) node(name string, has ...string) { w.AddNode(newNode(name, has...)) }

func (w *world) nodes(all counts, has ...string) {
	for _, start := range slices.Sorted(maps.Keys(all)) {
		for i := range all[start] {
			w.node(start+"."+strconv.Itoa(i), has...)
		}
	}
}

// runs puts a pod on a node.
func (w *world) runs(name, node string, options ...sample.Option) *v1.Pod {
	w.running++
	pod := plugintest.Admitted(sample.Pod(cmp.Or(name, fmt.Sprint("other-", w.running)), sample.OnNode(node), sample.All(options...)))
	w.AddPod(pod)
	return pod
}

// fill takes up each node whose name starts so with one pod, which is named after it.
func (w *world) fill(start string, options ...sample.Option) {
	for _, info := range w.Nodes() {
		if name := info.Node().Name; strings.HasPrefix(name, start) {
			w.runs("on-"+name, name, wholeNode, sample.All(options...))
		}
	}
}

// endsIn is for a pod that is being deleted, and whose grace period is over by then.
func (w *world) endsIn(d time.Duration) sample.Option {
	return func(pod *v1.Pod) { pod.DeletionTimestamp = new(metav1.NewTime(w.Clock.Now().Add(d))) }
}

// budget returns what puts a pod under a new one.
func (w *world) budget(name string, allowed int32) sample.Option {
	w.must(w.Informers.Policy().V1().PodDisruptionBudgets().Informer().GetStore().Add(&policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: plugintest.Namespace, Name: name},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: sample.Map("budget=" + name)}},
		Status:     policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: allowed},
	}))
	return sample.Label("budget", name)
}

func newMember(ordinal int, options ...sample.Option) *v1.Pod {
	return plugintest.Admitted(sample.Pod(fmt.Sprint("g-", ordinal), sample.Gang("g"), sample.Label(appsv1.PodIndexLabel, strconv.Itoa(ordinal)), sample.All(options...)))
}

func (w *world) add(pod *v1.Pod) {
	w.members, w.Pending = append(w.members, pod), append(w.Pending, planner.NewMember(pod))
	w.Spec.MinMember++
}

// gang adds members that wait, named g-0 and on, and raises minMember by as many.
func (w *world) gang(count int, options ...sample.Option) {
	for range count {
		w.add(newMember(len(w.members), options...))
	}
}

// bound adds a member that has a node.
func (w *world) bound(node string, options ...sample.Option) {
	w.Bound = append(w.Bound, w.runs("", node, sample.Gang("g"), sample.All(options...)))
	w.Spec.MinMember++
}

func (w *world) simulate(steps func(*simulate.Simulation) error) {
	w.Helper()
	w.must(simulate.New(w.Search, w.Clock).RunLazily(w.Context(), steps))
}

func (w *world) planOnce() (outcome planner.Outcome) {
	w.Helper()
	w.simulate(func(sim *simulate.Simulation) (err error) {
		outcome, err = w.planner.Plan(w.limitedContext(), sim, w.Request)
		return err
	})
	return outcome
}

func (w *world) state() (lines []string) {
	for _, node := range w.Nodes() {
		lines = append(lines, fmt.Sprintf("%p %s %d %d %v", node, node.Node().Name, node.GetGeneration(), len(node.GetPods()), node.GetRequested()))
	}
	for _, action := range w.Client.Actions() {
		if verb := action.GetVerb(); verb != "list" && verb != "watch" {
			lines = append(lines, verb+" "+action.GetResource().Resource)
		}
	}
	return lines
}

// plan checks what holds for every outcome: it leaves no trace, and a plan can be carried out as it stands.
func (w *world) plan() planner.Outcome {
	w.Helper()
	before := w.state()
	outcome := w.planOnce()
	if after := w.state(); !slices.Equal(before, after) {
		w.Fatalf("planning has changed %q to %q", before, after)
	}
	if (outcome.Plan == nil) == (outcome.Gap == nil) {
		w.Fatalf("got %+v", outcome)
	}
	if outcome.Plan != nil {
		w.simulate(func(sim *simulate.Simulation) error { return w.carryOut(sim, outcome.Plan) })
	}
	return outcome
}

func (w *world) carryOut(sim *simulate.Simulation, plan *planner.Plan) error {
	if len(w.Bound) == 0 && len(plan.Assignments) < w.Lacking() {
		return fmt.Errorf("the plan has %d assignments, and the gang lacks %d", len(plan.Assignments), w.Lacking())
	}
	for _, victim := range plan.Victims {
		if slices.ContainsFunc(w.members, func(pod *v1.Pod) bool { return corev1helpers.PodPriority(pod) <= corev1helpers.PodPriority(victim) }) {
			return fmt.Errorf("victim %s is not below every member", victim.Name)
		}
		if err := sim.RemovePod(w.Context(), victim); err != nil {
			return err
		}
	}
	assigned := map[string]bool{}
	for _, assignment := range plan.Assignments {
		_, refusal, err := sim.Assign(w.Context(), assignment.Pod, cycle.Limits{InOrder: []string{assignment.Node}})
		if err != nil || refusal != nil || assigned[assignment.Pod.Name] {
			return fmt.Errorf("%s cannot take %s: %s", assignment.Pod.Name, assignment.Node, fmt.Sprint(refusal, err))
		}
		assigned[assignment.Pod.Name] = true
	}
	return nil
}

// placed wants a plan with so many members on the nodes whose names start so, and with these victims.
func (w *world) placed(want counts, victims ...string) *planner.Plan {
	w.Helper()
	plan := w.planned(want)
	var got []string
	for _, victim := range plan.Victims {
		got = append(got, victim.Name)
	}
	if slices.Sort(got); !slices.Equal(got, victims) {
		w.Errorf("the victims are %q, want %q", got, victims)
	}
	return plan
}

// planned is placed with any victims.
func (w *world) planned(want counts) *planner.Plan {
	w.Helper()
	outcome := w.plan()
	if outcome.Gap != nil {
		w.Fatalf("no plan: %v", outcome.Gap.Reason)
	}
	got := counts{}
	for _, assignment := range outcome.Plan.Assignments {
		place := assignment.Node
		for start := range want {
			if strings.HasPrefix(assignment.Node, start) {
				place = start
			}
		}
		got[place]++
	}
	if !maps.Equal(got, want) {
		w.Errorf("the members are on %v, want %v", got, want)
	}
	return outcome.Plan
}

// waits wants a gap whose reason has each of some phrases.
func (w *world) waits(phrases ...string) *planner.Gap {
	w.Helper()
	outcome := w.plan()
	if outcome.Plan != nil {
		w.Fatalf("got a plan with %d assignments and %d victims", len(outcome.Plan.Assignments), len(outcome.Plan.Victims))
	}
	for _, phrase := range phrases {
		if !strings.Contains(outcome.Gap.Reason.Error(), phrase) {
			w.Errorf("the reason %q lacks %q", outcome.Gap.Reason, phrase)
		}
	}
	return outcome.Gap
}

func (w *world) equal(what string, got, want any) {
	w.Helper()
	if got != want {
		w.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// rackOf includes the zone.
func rackOf(node string) string { return node[:strings.LastIndex(node, ".")] }

func zoneOf(node string) string {
	zone, _, _ := strings.Cut(node, ".")
	return zone
}
