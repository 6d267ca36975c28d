package explain

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/assembly/offline"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// fixedClock always gives the same time, so that the simulation and the report agree on every deadline.
type fixedClock time.Time

func (i fixedClock) Now() time.Time                  { return time.Time(i) }
func (i fixedClock) Since(t time.Time) time.Duration { return i.Now().Sub(t) }

// start builds the simulator on the first call. Objects that are read into the copy after that do not reach it.
func (w *world) start(ctx context.Context) (err error) {
	if w.simulator == nil {
		w.pods = cluster.Pods.In(w.copy)
		w.simulator, err = offline.New(ctx, offline.Cluster{Objects: w.copy.Objects(), Config: w.Setup.Scheduler, RecordNamespace: w.recordNamespace}, fixedClock(w.Now))
	}
	return err
}

// inSimulation runs steps in a new simulation. If the subject would replace an existing pod, that pod is removed first.
func (e *explainer) inSimulation(ctx context.Context, steps func(*simulate.Simulation) error) error {
	if err := e.start(ctx); err != nil {
		return fmt.Errorf("cannot simulate the scheduler: %w", err)
	}
	err := e.simulator.Run(ctx, func(sim *simulate.Simulation) error {
		if i := slices.IndexFunc(e.pods, e.replaces); i >= 0 && e.hasNode(e.pods[i].Spec.NodeName) {
			if err := sim.RemovePod(ctx, e.pods[i]); err != nil {
				return err
			}
		}
		return steps(sim)
	})
	if err != nil {
		return fmt.Errorf("the scheduler would fail on it: %w", err)
	}
	return nil
}

func (e *explainer) simulate(ctx context.Context) error {
	pod := e.simulated
	var found *simulate.Examination
	err := e.inSimulation(ctx, func(sim *simulate.Simulation) (err error) {
		found, err = sim.Examine(ctx, e.profile.Name, pod)
		return err
	})
	if err != nil {
		return err
	}
	e.out.Candidates = found.Candidates
	e.countNodes(found.Refusals)
	e.listValues(e.likelyNodes(found))
	if found.Preemption != nil {
		if !e.plansGang() {
			e.describePreemption(found.Preemption)
		}
		e.findNominatedPods(found.Refusals)
	}
	return nil
}

func (w *world) hasNode(name string) bool {
	return slices.ContainsFunc(w.Nodes, func(node *v1.Node) bool { return node.Name == name })
}

// countNodes fills in, for each zone, how many nodes fit and how many are refused for each reason.
func (e *explainer) countNodes(refusals map[string]*fwk.Status) {
	type zoneReason struct{ zone, reason string }
	byName, position := map[string]*Zone{}, map[zoneReason]int{}
	for _, node := range e.Nodes {
		name := e.labels.Of(node)
		zone := cmp.Or(byName[name], &Zone{Name: name})
		byName[name] = zone
		zone.Nodes++
		status := refusals[node.Name]
		if status == nil {
			zone.Fit++
			continue
		}
		key := zoneReason{name, e.reason(status, node)}
		if _, seen := position[key]; !seen {
			position[key], zone.Removed = len(zone.Removed), append(zone.Removed, Removal{Plugin: status.Plugin(), Reason: key.reason})
		}
		zone.Removed[position[key]].Nodes++
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		e.out.Zones = append(e.out.Zones, byName[name])
	}
}

// likelyNodes returns the candidates. If there are none, it returns the nodes that the pod's settings allow.
func (e *explainer) likelyNodes(found *simulate.Examination) []*v1.Node {
	return slices.DeleteFunc(slices.Clone(e.Nodes), func(node *v1.Node) bool {
		if len(found.Candidates) > 0 {
			_, candidate := slices.BinarySearch(found.Candidates, node.Name)
			return !candidate
		}
		status := found.Refusals[node.Name]
		return status != nil && slices.Contains(settings.Plugins(), status.Plugin()) || !e.plan.Open.Contains(node)
	})
}

func (e *explainer) describePreemption(found *upstream.Preemption) {
	e.setPreemption(&Preemption{Helps: found.Node != "", Node: found.Node, Victims: qualifiedNames(found.Victims), WhyNot: found.WhyNot})
}

// setPreemption adds the result of preemption to the explanation, unless the other pods or the pod's priority are hidden.
func (e *explainer) setPreemption(preemption *Preemption) {
	if hidden := cmp.Or(e.podsHidden, e.priorityHidden); hidden != nil {
		e.skip("whether preemption would help", hidden.Error())
		return
	}
	if e.out.Preemption = preemption; preemption.Helps {
		e.sees("whether a disruption budget makes preemption choose other victims", e.budgetsHidden)
	}
}

func qualifiedNames(pods []*v1.Pod) (names []string) {
	for _, pod := range pods {
		names = append(names, pod.Namespace+"/"+pod.Name)
	}
	slices.Sort(names)
	return names
}

// findNominatedPods finds the pods for which room is reserved on refused nodes. Such a node looks free, so the advice names them.
func (e *explainer) findNominatedPods(refusals map[string]*fwk.Status) {
	own, _ := podgroups.Of(e.Pod)
	for _, other := range e.pods {
		if name, _ := podgroups.Of(other); name == own && e.plansGang() { // Room reserved for a member is the whole gang's.
			continue
		}
		if other.Spec.NodeName == "" && other.UID != e.Pod.UID && refusals[other.Status.NominatedNodeName].Code() == fwk.Unschedulable &&
			corehelpers.PodPriority(other) >= corehelpers.PodPriority(e.simulated) {
			e.inTheWay = append(e.inTheWay, other)
		}
	}
}
