package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/apiclient"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// gangPlan is how much of gangs is measured.
type gangPlan struct {
	Racks, Gangs, LargeGang                 int
	WaitingGangs, WaitingMembers, PassersBy int
	RestingSeconds, HardGang                int
	RefillBacklog, Refills                  int
}

const (
	gangSize = 8
	gpu      = "example.com/gpu"
	// scarce is on one node fewer than a waiting gang needs.
	scarce = "example.com/scarce"

	maxLargeGangCPU = 2
	// Each request in flight can cost a connection.
	maxExtraOpenFiles = apiclient.MaxBindings

	gangGates = "--feature-gates=GenericWorkload=true,TopologyAwareWorkloadScheduling=true"
)

var (
	wholeNode      = sample.Extended(gpu, 8)
	inOneRack      = sample.PackBy(sample.Rack)
	inRackOrInZone = sample.PackBy(sample.Rack, sample.Zone)
	inFewestRacks  = sample.PackBy(sample.Rack, sample.Zone, "any")
)

// gangResults leave out whatever was not measured.
type gangResults struct {
	InRacks []speedRow
	// Large has plain pods first.
	Large   []scalingRow
	Waiting *waitingGangs
	Hard    []hardPlanRow
	Refills []refillRow
}

// rackOf deals each zone's nodes out to its racks: those whose number, as a node's, would be in that zone.
func (p gangPlan) rackOf(node int) string {
	zones := len(zoneNames)
	zone := node % zones
	racksInZone := (p.Racks - zone + zones - 1) / zones
	return fmt.Sprint("r", zone+zones*(node/zones%racksInZone))
}

func (p gangPlan) node(i int) *v1.Node {
	node := benchNode(i)
	node.Labels[sample.Rack] = p.rackOf(i)
	node.Status.Allocatable[gpu] = resource.MustParse("8")
	if i < p.WaitingMembers-1 {
		node.Status.Allocatable[scarce] = resource.MustParse("1")
	}
	node.Status.Capacity = node.Status.Allocatable
	return node
}

func measureGangs(ctx context.Context, opts options, all *results) error {
	if !slices.ContainsFunc(gangParts, opts.runs) {
		return nil
	}
	// With no controller manager, nothing would lift a PodGroup's finalizer.
	r, err := newBareRig(ctx, "", gangGates, "--runtime-config=scheduling.k8s.io/v1beta1=true", "--disable-admission-plugins=PodGroupProtection")
	if err != nil {
		return err
	}
	defer r.Stop()
	r.node, r.stockFlags = opts.node, []string{gangGates}
	if err := r.growTo(ctx, opts.Nodes); err != nil {
		return err
	}
	for _, part := range []struct {
		name    string
		measure func(context.Context, options, *gangResults) error
	}{{racksPart, r.gangsInRacks}, {largeGangPart, r.largeGang}, {waitingGangsPart, r.waitingGangs}, {hardPlanPart, r.hardPlans}, {refillPart, r.refills}} {
		if !opts.runs(part.name) {
			continue
		}
		if err := part.measure(ctx, opts, &all.Gangs); err != nil {
			return fmt.Errorf("gangs, %s: %w", part.name, err)
		}
	}
	return nil
}

func gangName(number int) string { return fmt.Sprint("gang-", number) }

// inGangsOf makes each run of size pods a gang.
func inGangsOf(size int, shape sample.Option) func(int) sample.Option {
	return func(i int) sample.Option { return sample.All(sample.SchedulingGroup(gangName(i/size)), shape) }
}

// setPodGroups replaces all PodGroups. With a topologyKey, each is bound to one domain of it.
func (r *rig) setPodGroups(ctx context.Context, count, size int, topologyKey string) error {
	podGroups := r.Client.SchedulingV1beta1().PodGroups(namespace)
	if err := podGroups.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
		return err
	}
	return parallel(ctx, count, func(i int) error {
		group := &schedulingv1beta1.PodGroup{ObjectMeta: metav1.ObjectMeta{Name: gangName(i)}}
		group.Spec.SchedulingPolicy.Gang = &schedulingv1beta1.GangSchedulingPolicy{MinCount: int32(size)}
		if topologyKey != "" {
			group.Spec.SchedulingConstraints = &schedulingv1beta1.PodGroupSchedulingConstraints{Topology: []schedulingv1beta1.TopologyConstraint{{Key: topologyKey}}}
		}
		_, err := podGroups.Create(ctx, group, metav1.CreateOptions{})
		return err
	})
}

func (r *rig) gangsInRacks(ctx context.Context, opts options, into *gangResults) error {
	s := scenario{name: racksPart, title: fmt.Sprintf("%d gangs of %d, each in one rack", opts.Gangs, gangSize), target: target{6, 0.1},
		both: inGangsOf(gangSize, wholeNode), ours: same(inOneRack), fromLease: true, check: opts.checkOneRackEach,
		prepare: func(ctx context.Context, who contender) error {
			if who == stock {
				return r.setPodGroups(ctx, opts.Gangs, gangSize, sample.Rack)
			}
			return r.setPodGroups(ctx, opts.Gangs, gangSize, "")
		}}
	opts.Pods = opts.Gangs * gangSize
	row, err := r.compare(ctx, s, opts)
	into.InRacks = []speedRow{row}
	return err
}

func (p gangPlan) checkOneRackEach(pods []*v1.Pod) error {
	racks := map[string]sets.Set[string]{}
	for _, pod := range pods {
		gang := *pod.Spec.SchedulingGroup.PodGroupName
		node, err := strconv.Atoi(strings.TrimPrefix(pod.Spec.NodeName, "node-"))
		if racks[gang] = racks[gang].Union(sets.New(p.rackOf(node))); err != nil || racks[gang].Len() > 1 {
			return errors.Join(err, fmt.Errorf("%s is in the racks %v", gang, sets.List(racks[gang])))
		}
	}
	return nil
}

func (r *rig) largeGang(ctx context.Context, opts options, into *gangResults) error {
	size := opts.LargeGang
	onePodGroup := func(ctx context.Context, _ contender) error { return r.setPodGroups(ctx, 1, size, "") }
	for _, s := range []scenario{
		{name: "no-gang", title: "plain pods", ours: same(wholeNode)},
		{name: largeGangPart, title: "one gang, in the fewest racks", ours: inGangsOf(size, sample.All(wholeNode, inFewestRacks)), prepare: onePodGroup},
	} {
		row := scalingRow{Title: s.title}
		for range opts.Runs {
			m, err := r.place(ctx, s, ours, size, opts.profile)
			if err != nil {
				return fmt.Errorf("%s: %w", s.title, err)
			}
			row.Ours = append(row.Ours, m)
		}
		into.Large = append(into.Large, row)
	}
	return nil
}

// overPlain is the CPU a pod of a large gang, divided by that of plain pods.
func (g gangResults) overPlain(row scalingRow) float64 {
	return median(each(row.Ours, cpu)) / median(each(g.Large[0].Ours, cpu))
}

func (g gangResults) maxOpenFiles() float64 {
	return median(each(g.Large[0].Ours, openFiles)) + maxExtraOpenFiles
}
