package explain

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/controller/gate"
	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

const requiredUntilReplaced = "requiredUntilReplaced"

// readWorkload reads the other pods of the pod's controller, which decide its share.
func (f *facts) readWorkload(ctx context.Context) {
	policy := f.Setup.ProfileFor(f.Pod.Spec.SchedulerName).Zones
	if policy == nil {
		return
	}
	rules, _ := policy.Rules(f.Pod, f.Namespace) // decide reports invalid settings.
	if rules == nil || rules.Sharing == nil {
		return
	}
	f.workloadSeen = f.sees("the workload's other pods, which decide this one's share", cluster.Pods.List(ctx, f.copy, f.Pod.Namespace))
	if rules.Sharing.Zones.Even && len(f.Volumes) > 0 {
		f.sees("the zones that the StorageClasses of its claims allow", cluster.StorageClasses.List(ctx, f.copy, ""))
	}
	owner := metav1.GetControllerOfNoCopy(f.simulated)
	if !f.controlled || owner.UID != "" {
		return
	}
	for _, other := range cluster.Pods.In(f.copy) {
		if live := metav1.GetControllerOfNoCopy(other); live != nil && other.Namespace == f.Pod.Namespace && live.Kind == owner.Kind && live.Name == owner.Name {
			owner.UID = live.UID
			return
		}
	}
	f.Unchecked = append(f.Unchecked, "the shares of the later replicas: this is the first pod of a new "+owner.Kind)
}

// findShare asks the simulator for the pod's share, and works out how the gate would write it into node affinity.
func (e *explainer) findShare(ctx context.Context) error {
	if e.rules == nil || e.rules.Sharing == nil || e.NodesErr != nil || e.Pod.Spec.NodeName != "" && (!e.workloadSeen || e.From != "") {
		return nil
	}
	var answer *workloads.Answer
	err := e.inSimulation(ctx, func(sim *simulate.Simulation) error {
		answer = placement.ShareOf(ctx, sim, e.profile.Name, e.simulated)
		return nil
	})
	if err != nil || answer == nil {
		return err
	}
	owner := metav1.GetControllerOfNoCopy(e.Pod)
	out := &Shares{
		Workload: owner.Kind + "/" + owner.Name, SplitBy: answer.SplitBy, Zones: answer.ByZone, Values: answer.ByValue, Home: answer.Home, Why: answer.Why,
		Reason: e.whyHome(answer) + e.describeTies(answer), DeletionCost: e.Pod.Annotations[v1.PodDeletionCost], HoldOut: e.shareHoldOut(),
	}
	if e.out.Shares = out; answer.Zones.Divides() && answer.Home.Zone != "" {
		e.out.Home = &Home{Zone: answer.Home.Zone, From: answer.Spread.Origin(), HoldOut: out.HoldOut}
	}
	record, resolved := shares.RecordOf(e.Pod)
	if gate.Gated(e.Pod) {
		e.gateShare = answer
		in := gate.Input{Profile: e.profile, Pod: e.Pod, Namespace: e.Namespace, Nodes: e.Nodes, Situation: e.situation, Share: answer}
		if lifted, err := gate.Preview(in); err == nil {
			record, resolved = shares.RecordOf(lifted)
		}
		if !record.Lifted.IsZero() {
			e.Unchecked = append(e.Unchecked, "whether a pod of this workload has just been replaced: the gate would then only prefer the share")
		}
	}
	switch {
	case (record.HoldOutSeconds > 0 || record.OnOutage) && e.Pod.Spec.NodeName == "":
		out.Gate = requiredUntilReplaced
	case record.Required:
		out.Gate = "required"
	case resolved:
		out.Gate = "preferred"
	}
	return nil
}

func (e *explainer) whyHome(answer *workloads.Answer) string {
	home := answer.Describe(answer.Home)
	switch i := slices.IndexFunc(e.Nodes, func(node *v1.Node) bool { return node.Name == e.Pod.Spec.NodeName }); {
	case i >= 0 && (answer.DomainOf(e.Nodes[i]) == answer.Home || slices.Contains(answer.Ties, answer.DomainOf(e.Nodes[i]))):
		return fmt.Sprintf("It counts for %s, and is within that share.", answer.Describe(answer.DomainOf(e.Nodes[i])))
	case i >= 0:
		return fmt.Sprintf("It counts for %s, beyond that share. Its home would be %s.", answer.Describe(answer.DomainOf(e.Nodes[i])), home)
	case answer.Home == shares.Domain{} && answer.Why == zones.BoundVolume:
		return "It has no home: its volume is in none of the shares."
	case answer.Home == shares.Domain{}:
		return "It has no home: no zone has a node that it could use."
	case answer.Why == zones.BoundVolume:
		return fmt.Sprintf("Its home is %s, because its volume is there.", home)
	case answer.Why == zones.Gate:
		return fmt.Sprintf("Its home is %s, which the gate has written into its node affinity.", home)
	case answer.Why == zones.NewVolume:
		return fmt.Sprintf("Its home is %s: without this pod, no share is further short. Its new volume will stay there.", home)
	}
	if left := answer.Serving(e.situation.Service); !answer.Strict && !left.Equal(answer.Shares) {
		return fmt.Sprintf("Its home is %s: the zones in service take over the others' shares, and without this pod none of them is further short.", home)
	}
	return fmt.Sprintf("Its home is %s: without this pod, no share is further short.", home)
}

func (e *explainer) describeTies(answer *workloads.Answer) string {
	if e.Pod.Spec.NodeName != "" || len(answer.Ties) == 0 {
		return ""
	}
	var ties []string
	for _, tie := range answer.Ties {
		ties = append(ties, answer.Describe(tie))
	}
	return " The shares stay as exact in " + strings.Join(ties, " or ") + ", so it is at home there too."
}

func (e *explainer) shareHoldOut() HoldOut {
	share := e.share
	if share == nil { // The pod was refused, by another setting, before it got a share.
		return HoldOut{Fallback: never}
	}
	h := e.holdOut(e.rules.HoldsOut(share, e.Now))
	h.OnOutage = share.OnOutage() && !share.Strict
	if share.HoldOut == 0 && share.Sharing.HoldOut(e.situation.NewVolume) != 0 && !e.situation.Service.Full() {
		h.EndedBy = e.outageEnding()
	}
	return h
}
