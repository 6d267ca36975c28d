package explain

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/controller/gate"
	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// explainer builds the Explanation of one pod. The fields that come from a plugin which the profile disables stay zero.
type explainer struct {
	*facts
	out     *Explanation
	profile *config.Profile
	labels  zones.Labels

	rules     *zones.Rules
	situation zones.Situation
	// plan.Open is replaced by the nodes that the pod's whole route allows, which also takes its share into account.
	plan  zones.Plan
	share *zones.Share
	// closed is set if the pod waits for a closed zone to be opened.
	closed    *zones.ClosedError
	gateShare *workloads.Answer
	request   *fields.Request
	refusals  []string
	advised   sets.Set[string]
	// inTheWay are the nominated pods, of no lower priority, on nodes that have no room for this pod.
	inTheWay []*v1.Pod
	// fitsAlone is set if the pod is in a gang, and would fit on some node without the other members.
	fitsAlone bool
	leader    leader
}

// Explain reads what the subjects need from the cluster, once, and explains each as if it were the only new pod.
func Explain(ctx context.Context, c *cluster.Cluster, s *setup.Setup, subjects []Subject, clock clock.PassiveClock) ([]*Explanation, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	w := newWorld(ctx, c, s, clock.Now())
	all := make([]*facts, len(subjects))
	for i, subject := range subjects {
		var err error
		if all[i], err = w.gather(ctx, subject); err != nil {
			return nil, err
		}
	}
	if err := w.readGangs(ctx, all); err != nil {
		return nil, err
	}
	explanations := make([]*Explanation, len(all))
	for i, f := range all {
		var err error
		if explanations[i], err = f.explain(ctx); err != nil {
			return nil, fmt.Errorf("pod %s/%s: %w", f.Pod.Namespace, f.Pod.Name, err)
		}
	}
	return explanations, nil
}

func (f *facts) explain(ctx context.Context) (*Explanation, error) {
	pod := f.Pod
	profile := f.Setup.ProfileFor(pod.Spec.SchedulerName)
	e := &explainer{facts: f, profile: profile, labels: setup.ZoneLabels(profile), advised: sets.New[string](), out: &Explanation{
		Namespace: pod.Namespace, Name: pod.Name, From: f.From, Profile: profile.Name,
	}}
	if err := e.decide(ctx); err != nil {
		return nil, err
	}
	e.listOutages()
	e.listSettings()
	e.describeHome()
	if err := e.findShare(ctx); err != nil {
		return nil, err
	}
	if pod.Spec.NodeName != "" {
		e.describeBound()
		e.out.NotChecked = e.Unchecked
		return e.out, nil
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == v1.PodScheduled && condition.Status == v1.ConditionFalse {
			e.out.SchedulerSays = condition.Message
		}
	}
	if e.closed != nil {
		e.out.Preemption = &Preemption{WhyNot: "no new pod goes to a closed zone"}
	} else if len(e.refusals) == 0 && e.NodesErr == nil {
		e.previewGate()
		if err := e.simulate(ctx); err != nil {
			return nil, err
		}
		if err := e.planGang(ctx); err != nil {
			return nil, err
		}
	}
	if err := e.checkLeader(); err != nil {
		return nil, err
	}
	e.out.Verdict, e.out.Summary = e.withoutLeader(e.verdict())
	if e.out.Verdict == Unknown {
		e.out.err = e.NodesErr
	}
	e.advise()
	e.listUnchecked()
	return e.out, nil
}

func (e *explainer) decide(ctx context.Context) error {
	refuse := func(err error) {
		if closed, waits := errors.AsType[*zones.ClosedError](err); waits {
			e.closed = closed
		} else if err != nil && !slices.Contains(e.refusals, err.Error()) {
			e.refusals = append(e.refusals, err.Error())
		}
	}
	var err error
	if e.profile.Selection != nil {
		_, err = e.profile.Selection.Rule(e.Pod, e.Namespace)
		refuse(err)
	}
	if e.profile.Zones != nil {
		if e.rules, err = e.profile.Zones.Rules(e.Pod, e.Namespace); err == nil {
			if failure := e.inSimulation(ctx, func(sim *simulate.Simulation) error {
				d := placement.Decide(ctx, sim, e.profile.Name, e.simulated)
				if e.situation, e.plan, e.share, err = d.Situation, d.Plan, d.Share, d.Refusal; err == nil {
					e.plan.Open = d.Route.Open
				}
				return nil
			}); failure != nil {
				return failure
			}
		}
		refuse(err)
	}
	if e.profile.Fields != nil {
		e.request, err = e.profile.Fields.Request(e.Pod, e.Namespace, nil)
		refuse(err)
	}
	return nil
}

func (e *explainer) ours() bool { return e.Setup.Serves(e.Pod.Spec.SchedulerName) }

func otherGates(pod *v1.Pod) []string {
	var names []string
	for _, g := range pod.Spec.SchedulingGates {
		if g.Name != settings.ResolveGate {
			names = append(names, g.Name)
		}
	}
	return names
}

func (e *explainer) previewGate() {
	if !gate.Gated(e.Pod) {
		return
	}
	in := gate.Input{Profile: e.profile, Pod: e.simulated, Namespace: e.Namespace, Nodes: e.Nodes, Situation: e.situation, Share: e.gateShare}
	if lifted, err := gate.Preview(in); err == nil {
		if !equality.Semantic.DeepEqual(lifted.Spec.Affinity, e.Pod.Spec.Affinity) {
			e.out.GateWrites = lifted.Spec.Affinity.NodeAffinity
		}
		e.simulated.Annotations, e.simulated.Spec.Affinity = lifted.Annotations, lifted.Spec.Affinity
	}
}

func (e *explainer) verdict() (Verdict, string) {
	switch gates := otherGates(e.Pod); {
	case !e.ours() && !gate.Gated(e.Pod):
		return OtherScheduler, fmt.Sprintf("Its scheduler is %s. The rest shows what %s would do.", message.Quote(e.Pod.Spec.SchedulerName), e.profile.Name)
	case len(e.refusals) > 0:
		return Invalid, "Its settings cannot be followed."
	case len(gates) > 0:
		return Gated, "It waits for the scheduling gate " + message.QuoteAll(gates) + "."
	case e.closed != nil && gate.Gated(e.Pod):
		return NoNodeFits, fmt.Sprintf("It keeps its gate: zone %s is closed, and %s.", message.QuoteAll(e.closed.Zones), e.closed.Cause)
	case e.closed != nil:
		return NoNodeFits, fmt.Sprintf("It waits: zone %s is closed, and %s.", message.QuoteAll(e.closed.Zones), e.closed.Cause)
	case e.NodesErr != nil:
		return Unknown, "Its settings are valid, but " + e.NodesErr.Error() + "."
	case len(e.out.Candidates) == 0 && e.plansGang():
		return NoNodeFits, e.gangWaits()
	case len(e.out.Candidates) == 0:
		return NoNodeFits, "No node fits."
	}
	switch refused := e.out.SchedulerSays != "" && !gate.Gated(e.Pod); {
	case refused && e.plansGang():
		return Unexplained, "The scheduler has refused it, yet its gang fits here, with this pod on node " + e.out.Candidates[0] + "."
	case refused:
		return Unexplained, "The scheduler has refused it, yet it passes the checks run here on " + e.where() + "." + e.gangUnknown()
	case e.plansGang():
		return Fits, "Its gang fits, with this pod on node " + e.out.Candidates[0] + "."
	}
	return Fits, "It fits on " + e.where() + "." + e.gangUnknown()
}

// where describes the candidate nodes, such as `3 nodes, in zone "a"`.
func (e *explainer) where() string {
	nodes := slices.DeleteFunc(slices.Clone(e.Nodes), func(node *v1.Node) bool {
		_, candidate := slices.BinarySearch(e.out.Candidates, node.Name)
		return !candidate
	})
	count, names := output.Count(len(nodes), "node"), e.labels.Existing(nodes)
	switch {
	case len(names) == 0:
		return count + " without a zone"
	case slices.ContainsFunc(nodes, func(node *v1.Node) bool { return e.labels.Of(node) == "" }):
		return count + ", in zone " + message.QuoteAll(names) + " or without a zone"
	}
	return count + ", in zone " + message.QuoteAll(names)
}
