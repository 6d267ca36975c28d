package closing

import (
	"cmp"
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/drill"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/homes"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/controller/gate"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

// ListPods adds the pods that the closing affects. The zone is already closed, so a failure only becomes a note.
func (r *Report) ListPods(ctx context.Context, c *cluster.Cluster, s *setup.Setup, ownNamespace string) {
	if err := r.listPods(ctx, c, s, ownNamespace); err != nil {
		r.Notes = append(r.Notes, "The pods that wait for the zone are not listed: "+err.Error()+".")
	}
}

func (r *Report) listPods(ctx context.Context, c *cluster.Cluster, s *setup.Setup, ownNamespace string) error {
	snapshot, err := c.Snapshot(ctx, nil)
	if err != nil {
		return err
	}
	drained := &drill.Drained{Incomplete: true}
	survey, err := homes.ReadInto(ctx, snapshot.Copy, c, s, metav1.NamespaceAll, r.closings, r.now)
	switch {
	case cluster.Hidden(err):
		var ownErr error
		if survey, ownErr = homes.Read(ctx, c, s, ownNamespace, r.closings, r.now); ownErr != nil {
			return err
		}
		r.Notes = append(r.Notes, "Only the pods of namespace "+ownNamespace+" are listed, and only for their zone settings: "+err.Error()+".")
	case err != nil:
		return err
	default:
		drained = r.drain(ctx, snapshot, s)
	}
	r.Notes = slices.Concat(r.Notes, survey.Notes, drained.Notes)
	if r.Pods, err = r.sort(ctx, survey, drained.Waits); err == nil {
		r.Pods.Complete = !drained.Incomplete && !s.Hidden && len(survey.Notes) == 0
	}
	return err
}

// drain simulates draining the zone. If that fails it returns only a note, since the pods that their settings keep waiting can still be listed.
func (r *Report) drain(ctx context.Context, snapshot *cluster.Snapshot, s *setup.Setup) *drill.Drained {
	cluster.Leases.Put(snapshot.Copy, r.written.Lease(r.RecordNamespace))
	drained, err := drill.Drain(ctx, snapshot, s, drill.DrainRequest{Zone: r.Zone, Labels: r.labels, RecordNamespace: r.RecordNamespace}, r.now)
	if err != nil {
		return &drill.Drained{Incomplete: true, Notes: []string{"Pods are listed only for their zone settings, since a drain could not be simulated: " + err.Error() + "."}}
	}
	return drained
}

// candidate is a pod that may wait for the zone. next is the pod to place: pod itself if it is waiting, or else its replacement.
type candidate struct {
	pod, next *v1.Pod
	*homes.Decision
}

// sort classifies the pods. For a pod that would wait, a reason from its zone settings takes precedence over one from the drain.
func (r *Report) sort(ctx context.Context, survey *homes.Survey, drained map[*v1.Pod]drill.Wait) (*Pods, error) {
	out, bySettings := &Pods{Waiting: []Waiting{}, Resolved: []Resolved{}}, map[*v1.Pod]drill.Wait{}
	candidates := r.candidates(survey)
	if err := r.decideShares(ctx, survey, candidates); err != nil {
		return nil, err
	}
	for _, c := range candidates {
		if closed, waits := errors.AsType[*zones.ClosedError](c.Refusal); waits && slices.Contains(closed.Zones, r.Zone) {
			bySettings[c.pod] = drill.Wait{Reason: closed.Error()}
		}
	}
	for _, pod := range survey.Pods {
		wait := cmp.Or(bySettings[pod], drained[pod])
		_, waitsBySettings := bySettings[pod]
		switch {
		case settings.OfDaemonSet(pod):
		case survey.ZoneOf(pod, r.labels) == r.Zone:
			out.Running++
		case pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil || gate.Gated(pod) || waitsBySettings:
		default:
			// This scheduler ignores a preference for a closed zone, but other schedulers follow it.
			ours := survey.Setup.Serves(pod.Spec.SchedulerName)
			if required := requires(pod, r.labels, r.Zone); required || !ours && prefers(pod, r.labels, r.Zone) {
				out.Resolved = append(out.Resolved, Resolved{Namespace: pod.Namespace, Name: pod.Name, Scheduler: pod.Spec.SchedulerName, Required: required, KeptOut: ours})
				continue
			}
		}
		if wait.Reason != "" {
			out.Waiting = append(out.Waiting, Waiting{Namespace: pod.Namespace, Name: pod.Name, Node: pod.Spec.NodeName, Reason: wait.Reason, Unsure: wait.Unsure})
		}
	}
	return out, nil
}

func (r *Report) candidates(survey *homes.Survey) (all []*candidate) {
	for _, pod := range survey.Pods {
		next := pod
		switch {
		case cluster.Replaced(pod):
			continue
		case pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil:
			next = survey.Successor(pod)
		case !gate.Gated(pod) && !survey.Setup.Serves(pod.Spec.SchedulerName):
			continue
		}
		if d := survey.Decide(next); d != nil {
			all = append(all, &candidate{pod, next, d})
		}
	}
	return all
}

// decideShares finds the candidates whose share is in a closed zone, as if the zone lost all of its pods at once.
// Only a pod with a strict share can wait for it, so other workloads are not simulated.
func (r *Report) decideShares(ctx context.Context, survey *homes.Survey, all []*candidate) error {
	var strict []*candidate
	concerned, asked := sets.New[workloads.Key](), map[*v1.Pod]*v1.Pod{}
	for _, c := range all {
		stays := c.pod.Spec.NodeName != "" && survey.ZoneOf(c.pod, r.labels) != r.Zone
		if sharing := c.Rules.Sharing; sharing != nil && sharing.Strict(c.Situation.NewVolume) && !stays && c.Refusal == nil {
			key, _ := workloads.KeyOf(c.pod)
			concerned.Insert(key)
			strict, asked[c.pod] = append(strict, c), c.next
		}
	}
	if len(strict) == 0 {
		return nil
	}
	var pods []*v1.Pod
	successors := sets.New[*v1.Pod]()
	for _, pod := range survey.Pods {
		if key, owned := workloads.KeyOf(pod); owned && concerned.Has(key) {
			next := cmp.Or(asked[pod], pod)
			if pods = append(pods, next); next != pod {
				successors.Insert(next)
			}
		}
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	counts, err := survey.Workloads(ctx, pods, successors.Has)
	if err != nil {
		return err
	}
	// Replacements come first, or a pod that waits for another zone would take the share that a replaced pod has freed.
	// Then the oldest comes first, as in the scheduler's queue. Among equals, the shorter name has the lower ordinal.
	slices.SortStableFunc(strict, func(a, b *candidate) int {
		return cmp.Or(cmp.Compare(b.pod.Spec.NodeName, a.pod.Spec.NodeName), a.next.CreationTimestamp.Compare(b.next.CreationTimestamp.Time), cmp.Compare(len(a.next.Name), len(b.next.Name)))
	})
	for _, c := range strict {
		_, c.Refusal = c.Rules.Route(c.Plan, counts.Share(ctx, c.next, c.Decision), c.Situation)
	}
	return nil
}

func confines(term v1.NodeSelectorTerm, labels zones.Labels, zone string) bool {
	return slices.ContainsFunc(term.MatchExpressions, func(r v1.NodeSelectorRequirement) bool {
		return slices.Contains(labels, r.Key) && r.Operator == v1.NodeSelectorOpIn && slices.Equal(r.Values, []string{zone})
	})
}

func nodeAffinity(pod *v1.Pod) *v1.NodeAffinity {
	return cmp.Or(cmp.Or(pod.Spec.Affinity, &v1.Affinity{}).NodeAffinity, &v1.NodeAffinity{})
}

// requires reports whether the pod's selector or node affinity allows only the zone, whether the gate or the author wrote it.
func requires(pod *v1.Pod, labels zones.Labels, zone string) bool {
	if slices.ContainsFunc(labels, func(key string) bool { return pod.Spec.NodeSelector[key] == zone }) {
		return true
	}
	required := nodeAffinity(pod).RequiredDuringSchedulingIgnoredDuringExecution
	return required != nil && !slices.ContainsFunc(required.NodeSelectorTerms, func(term v1.NodeSelectorTerm) bool { return !confines(term, labels, zone) })
}

// prefers reports whether the zone is the pod's first choice.
func prefers(pod *v1.Pod, labels zones.Labels, zone string) bool {
	terms := nodeAffinity(pod).PreferredDuringSchedulingIgnoredDuringExecution
	byWeight := func(a, b v1.PreferredSchedulingTerm) int { return cmp.Compare(a.Weight, b.Weight) }
	return len(terms) > 0 && confines(slices.MaxFunc(terms, byWeight).Preference, labels, zone)
}
