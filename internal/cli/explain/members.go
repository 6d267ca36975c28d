package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

const (
	gangCheck = "whether the pod's gang is complete, and fits as a whole"
	// These bound the replicas that one command makes from templates, so that a huge replica count cannot exhaust memory.
	maxReplicas     = 10_000
	maxReplicaBytes = 64 << 20
)

// gang holds one PodGroup and its members. All subjects in that PodGroup share it.
type gang struct {
	name podgroups.Name
	spec podgroups.Spec
	// unknown says why this command cannot plan the gang. refusal says why the scheduler would not plan it.
	unknown error
	refusal *podgroups.Refusal
	// unserved is set if the API server does not have the PodGroup's kind.
	unserved bool
	// unchecked lists the checks of the PodGroup and its members that could not be made.
	unchecked       []string
	memberUnchecked bool

	// pending is sorted oldest first. replaced are the pods in the cluster that pods from the files would replace.
	pending         []*facts
	bound, replaced []*v1.Pod
	finished        int
	// packs is set if a waiting member has a pack-by setting.
	packs bool

	// plans are in the order in which the scheduler would make them. gap says why the remaining members get no plan.
	plans       []*planner.Plan
	gap         *planner.Gap
	assignments map[types.UID]assignment
	// listed are the plans whose members an earlier explanation has already listed.
	listed sets.Set[*planner.Plan]
}

type assignment struct {
	plan *planner.Plan
	node string
}

// readGangs reads the PodGroup and the other members of each subject that waits for a gang.
func (w *world) readGangs(ctx context.Context, all []*facts) error {
	var names []podgroups.Name
	subjects := map[podgroups.Name][]*facts{}
	for _, f := range all {
		if name, member := podgroups.Of(f.Pod); member && f.Pod.Spec.NodeName == "" && f.NodesErr == nil {
			if subjects[name] = append(subjects[name], f); len(subjects[name]) == 1 {
				names = append(names, name)
			}
		}
	}
	if len(names) == 0 {
		return nil
	}
	members := map[podgroups.Name][]*v1.Pod{}
	for _, pod := range cluster.Pods.In(w.copy) {
		if name, _ := podgroups.Of(pod); subjects[name] != nil && pod.DeletionTimestamp == nil {
			members[name] = append(members[name], pod)
		}
	}
	for _, name := range names {
		g := &gang{name: name, assignments: map[types.UID]assignment{}, listed: sets.New[*planner.Plan]()}
		for _, f := range subjects[name] {
			if f.gang = g; f.template != nil {
				if _, known := f.template.Replicas(); !known {
					g.unknown = fmt.Errorf("it is not known how many pods %s makes", f.template.Owner)
				}
			}
		}
		if g.unknown != nil {
			continue
		}
		err := g.readSpec(ctx, subjects[name][0])
		if err == nil && g.unknown == nil && g.refusal == nil {
			err = g.readMembers(ctx, subjects[name], members[name])
		}
		if g.unknown = cmp.Or(g.unknown, err); err != nil && !cluster.Hidden(err) {
			return err
		}
	}
	return nil
}

// readSpec reads the PodGroup. A PodGroup in the files takes precedence over the one in the cluster.
func (g *gang) readSpec(ctx context.Context, f *facts) (err error) {
	var object *unstructured.Unstructured
	if len(validation.IsDNS1123Subdomain(g.name.Name)) == 0 { // An invalid name cannot exist, so it is not asked for.
		object, err = f.cluster.PodGroup(ctx, g.name)
	}
	notServed := "the API server does not serve " + podgroups.Resource(g.name.Native).String() + " in a version that the scheduler knows"
	g.unserved = errors.Is(err, cluster.ErrNotServed)
	switch written := g.inFiles(f); {
	case written != nil && g.unserved: // The files may install the CRD too.
		object, g.unchecked = written, append(g.unchecked, "whether the PodGroup can be created: "+notServed)
	case written != nil:
		object = written
	case g.unserved:
		g.refusal = g.name.Refusal("cannot be read: " + notServed)
	case err != nil:
		return err
	case object == nil && f.From != "":
		g.unknown = errors.New(absent("PodGroup " + message.Quote(g.name.Name)))
	case object == nil:
		g.refusal = g.name.Missing()
	}
	if object != nil {
		g.spec, err = podgroups.Parse(object)
		g.refusal, _ = errors.AsType[*podgroups.Refusal](err)
	}
	return nil
}

func (g *gang) inFiles(f *facts) *unstructured.Unstructured {
	object := f.podGroups[g.name]
	if object == nil && g.name.Namespace == f.DefaultNamespace {
		object = f.podGroups[podgroups.Name{Name: g.name.Name, Native: g.name.Native}]
	}
	if object != nil && object.GetCreationTimestamp().Time.IsZero() { // A new PodGroup counts no pod that succeeded before now.
		object.SetCreationTimestamp(metav1.NewTime(f.Now))
	}
	return object
}

// readMembers collects the members: the subjects, their other replicas, and the pods in the cluster that neither would replace.
func (g *gang) readMembers(ctx context.Context, subjects []*facts, existing []*v1.Pod) error {
	first := subjects[0]
	if err := cluster.Pods.List(ctx, first.copy, g.name.Namespace); err != nil {
		return err
	}
	// settled are the pods that are already accounted for: subjects, replicas, and the pods that those replace by name.
	settled, workloads := sets.New[types.UID](), sets.New[string]()
	for _, f := range subjects {
		replicas, err := g.replicasOf(ctx, f)
		if err != nil || g.unknown != nil {
			return err
		}
		for _, replica := range replicas {
			if settled.Insert(replica.Pod.UID); !replica.fixedName {
				continue
			}
			// The pods were listed above, so this Get sends no request and cannot fail.
			if old, _ := cluster.Pods.Get(ctx, f.copy, g.name.Namespace, replica.Pod.Name); old != nil && !settled.Has(old.UID) {
				settled.Insert(old.UID)
				g.replaced = append(g.replaced, old)
			}
		}
		if g.pending = append(g.pending, replicas...); f.controlled {
			workloads.Insert(controllerOf(f.Pod))
		}
	}
	for _, pod := range existing {
		switch {
		case settled.Has(pod.UID):
		case workloads.Has(controllerOf(pod)):
			g.replaced = append(g.replaced, pod)
		case pod.Spec.NodeName != "":
			g.bound = append(g.bound, pod)
		case first.joinsGang(pod):
			member, err := g.gather(ctx, first, Subject{Pod: pod})
			if err != nil {
				return err
			}
			g.pending = append(g.pending, member)
		}
	}
	g.pending = slices.DeleteFunc(g.pending, func(f *facts) bool { return !f.joinsGang(f.Pod) })
	slices.SortStableFunc(g.pending, func(a, b *facts) int {
		return cmp.Or(a.Pod.CreationTimestamp.Compare(b.Pod.CreationTimestamp.Time), zones.CompareNames(a.Pod.Name, b.Pod.Name))
	})
	g.packs = slices.ContainsFunc(g.pending, (*facts).packs)
	err := g.countFinished(ctx, first)
	if len(g.bound) == 0 && len(g.pending)+g.finished < g.spec.MinMember {
		g.refusal = g.name.TooFew(g.spec)
	}
	return err
}

func (f *facts) packs() bool {
	rules, err := f.Setup.ProfileFor(f.Pod.Spec.SchedulerName).Zones.Rules(f.Pod, f.Namespace)
	return err == nil && len(rules.Packing.Keys) > 0
}

func controllerOf(pod *v1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return owner.Kind + "/" + owner.Name
	}
	return ""
}

// joinsGang reports whether the scheduler would include a waiting member in its gang's plan.
func (w *world) joinsGang(pod *v1.Pod) bool {
	name := pod.Spec.SchedulerName
	return w.Setup.Serves(name) && w.Setup.ProfileFor(name).Zones != nil && len(otherGates(pod)) == 0 && pod.DeletionTimestamp == nil
}

// replicasOf returns the subject, and the other replicas that its controller would create from the same template.
func (g *gang) replicasOf(ctx context.Context, f *facts) ([]*facts, error) {
	replicas := []*facts{f}
	if f.template == nil {
		return replicas, nil
	}
	count, _ := f.template.Replicas()
	if count > maxReplicas-f.replicasMade || count*int64(f.Pod.Size()) > maxReplicaBytes-f.replicaBytes {
		g.unknown = fmt.Errorf("the files' gangs have more than %d pods, or %d MiB of them", maxReplicas, maxReplicaBytes>>20)
		return nil, nil
	}
	f.replicasMade, f.replicaBytes = f.replicasMade+count, f.replicaBytes+count*int64(f.Pod.Size())
	for ordinal, _ := f.template.Ordinals(); int64(len(replicas)) < count; ordinal++ {
		if ordinal == f.ordinal {
			continue
		}
		subject := fromTemplate(f.template, ordinal)
		if subject.From, subject.Pod.Namespace = f.From, f.Pod.Namespace; !subject.fixedName {
			subject.Pod.Name += "-" + strconv.FormatInt(ordinal, 10)
		}
		replica, err := g.gather(ctx, f, subject)
		if err != nil {
			return nil, err
		}
		replica.simulated.Spec.Priority, replica.simulated.Spec.PreemptionPolicy = f.simulated.Spec.Priority, f.simulated.Spec.PreemptionPolicy
		replicas = append(replicas, replica)
	}
	return replicas, nil
}

// gather reads what a member needs, beyond what has been read for beside, which is a subject of the same gang.
func (g *gang) gather(ctx context.Context, beside *facts, member Subject) (*facts, error) {
	f := &facts{world: beside.world, Subject: member, Namespace: beside.Namespace, Volumes: map[string]*v1.PersistentVolume{}}
	if f.From != "" {
		f.admit()
	}
	f.simulated, f.Unchecked = f.Pod.DeepCopy(), nil
	for _, read := range []func(context.Context){f.readPods, f.readVolumes, f.readDevices} {
		if f.failure == nil {
			read(ctx)
		}
	}
	// Only one member's skipped checks are reported: the others' differ in little but the names of their claims.
	if !g.memberUnchecked {
		for _, line := range f.Unchecked {
			if check, _, _ := strings.Cut(line, ": "); !slices.ContainsFunc(beside.Unchecked, func(own string) bool { return strings.HasPrefix(own, check) }) {
				g.memberUnchecked = true
				g.unchecked = append(g.unchecked, fmt.Sprintf("for member %s, and perhaps others, %s", message.Quote(f.Pod.Name), line))
			}
		}
	}
	return f, f.failure
}

// countFinished counts the succeeded members that count towards the minimum. Pods left from an earlier run of the job do not.
func (g *gang) countFinished(ctx context.Context, f *facts) error {
	succeeded, err := f.cluster.Succeeded(ctx, g.name)
	if err != nil || len(succeeded) == 0 {
		return err
	}
	var jobs []podgroups.Job
	for _, member := range g.pending {
		owner := podgroups.JobOf(member.Pod)
		if owner == nil || slices.ContainsFunc(jobs, func(job podgroups.Job) bool { return job.UID == owner.UID }) {
			continue
		}
		created := member.Pod.CreationTimestamp.Time // If the Job cannot be read: it is at least as old as its pod.
		if owner.UID != "" {
			switch job, err := cluster.Jobs.Get(ctx, f.copy, g.name.Namespace, owner.Name); {
			case job != nil && job.UID == owner.UID:
				created = job.CreationTimestamp.Time
			case cluster.Hidden(err):
				g.unchecked = append(g.unchecked, "which of the gang's finished pods are of this run: "+err.Error())
			case err != nil:
				return err
			}
		}
		jobs = append(jobs, podgroups.Job{UID: owner.UID, Created: func() time.Time { return created }})
	}
	for _, pod := range succeeded {
		if g.spec.OfThisRun(pod, jobs) {
			g.finished++
		}
	}
	return nil
}
