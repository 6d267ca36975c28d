package overview

import (
	"cmp"
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/homes"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/state/workloads"
)

type identity struct{ namespace, kind, name string }

// revision is the pods of one controller, or one pod that has none.
type revision struct {
	identity
	uid types.UID
	// pods leaves out terminating pods. terminating has only those in a zone out of service, where they can linger for long.
	pods, terminating []*v1.Pod
}

func (r *revision) all() []*v1.Pod { return slices.Concat(r.pods, r.terminating) }

type surveyor struct {
	*homes.Survey
	// counts resolves the zones of an even spread. It is started when the first workload needs it.
	counts *homes.Workloads
	// parents has the controller of each ReplicaSet and Job that was read, or nil if it has none.
	parents map[types.UID]*metav1.OwnerReference
}

// newSurveyor reads a namespace, or all for "". It also returns the revisions that have a pod which selector matches.
func newSurveyor(ctx context.Context, c *cluster.Cluster, config *setup.Setup, namespace string, selector labels.Selector, now time.Time) (*surveyor, []*revision, error) {
	if _, err := c.Nodes(); err != nil {
		return nil, nil, err
	}
	closings, closingsErr := c.Closings(ctx)
	survey, err := homes.Read(ctx, c, config, namespace, closings, now)
	if err != nil {
		return nil, nil, err
	}
	survey.Notes = append(survey.Notes, closings.Problems...)
	s := &surveyor{Survey: survey, parents: map[types.UID]*metav1.OwnerReference{}}
	revisions := slices.DeleteFunc(s.revisions(), func(r *revision) bool {
		return !slices.ContainsFunc(r.all(), func(pod *v1.Pod) bool { return selector.Matches(labels.Set(pod.Labels)) })
	})
	return s, revisions, cmp.Or(
		s.tolerate("Closed zones are not shown", closingsErr),
		s.tolerate("Deployments are told by their ReplicaSets' names", readParents(ctx, s, cluster.ReplicaSets, "ReplicaSet", revisions, namespace)),
		s.tolerate("Jobs are not put together by CronJob", readParents(ctx, s, cluster.Jobs, "Job", revisions, namespace)))
}

// Survey reports on the workloads of a namespace, or of all for "", that have a pod which selector matches.
func Survey(ctx context.Context, c *cluster.Cluster, config *setup.Setup, namespace string, selector labels.Selector, now time.Time) (*Report, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s, revisions, err := newSurveyor(ctx, c, config, namespace, selector, now)
	if err != nil {
		return nil, err
	}
	report := &Report{Config: config.Source, Workloads: []*Workload{}, Notes: s.Notes, namespace: namespace}
	byIdentity := map[identity]*Workload{}
	for _, r := range revisions {
		counts, away, err := s.count(ctx, r)
		if err != nil {
			return nil, err
		}
		top := s.topOf(r)
		w := byIdentity[top]
		if w == nil {
			w = &Workload{Namespace: top.namespace, Kind: top.kind, Name: top.name, Counts: Counts{Zones: []Row{}}, Away: []Away{}}
			byIdentity[top], report.Workloads = w, append(report.Workloads, w)
		}
		w.add(counts)
		if w.Away = append(w.Away, away...); top != r.identity {
			w.Revisions = append(w.Revisions, Revision{r.name, counts})
		}
	}
	slices.SortFunc(report.Workloads, func(a, b *Workload) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
	return report, nil
}

// tolerate turns an error about objects that the user may not read, or a dump lacks, into a note.
func (s *surveyor) tolerate(consequence string, err error) error {
	if cluster.Hidden(err) {
		s.Notes = append(s.Notes, consequence+": "+err.Error()+".")
		return nil
	}
	return err
}

// revisions groups the pods by controller. DaemonSet pods and static pods are left out, since they have no zone to choose.
func (s *surveyor) revisions() (all []*revision) {
	type key struct {
		identity
		uid types.UID
	}
	byKey := map[key]*revision{}
	for _, pod := range s.Pods {
		ends := pod.DeletionTimestamp != nil
		if _, static := pod.Annotations[v1.MirrorPodAnnotationKey]; static || settings.OfDaemonSet(pod) || ends && !s.inOutage(pod) {
			continue
		}
		k := key{identity{pod.Namespace, "Pod", pod.Name}, pod.UID}
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
			k = key{identity{pod.Namespace, owner.Kind, owner.Name}, owner.UID}
		}
		if byKey[k] == nil {
			byKey[k] = &revision{identity: k.identity, uid: k.uid}
			all = append(all, byKey[k])
		}
		if r := byKey[k]; ends {
			r.terminating = append(r.terminating, pod)
		} else {
			r.pods = append(r.pods, pod)
		}
	}
	return all
}

func (s *surveyor) inOutage(pod *v1.Pod) bool {
	labels := setup.ZoneLabels(s.Setup.ProfileFor(pod.Spec.SchedulerName))
	return s.Service(labels).Out(s.ZoneOf(pod, labels))
}

func readParents[T cluster.Object](ctx context.Context, s *surveyor, objects cluster.Kind[T], kind string, revisions []*revision, namespace string) error {
	if !slices.ContainsFunc(revisions, func(r *revision) bool { return r.kind == kind }) {
		return nil
	}
	err := objects.List(ctx, s.Copy, namespace)
	for _, object := range objects.In(s.Copy) {
		s.parents[object.GetUID()] = metav1.GetControllerOfNoCopy(object)
	}
	return err
}

func (s *surveyor) topOf(r *revision) identity {
	parent, known := s.parents[r.uid]
	if parent != nil {
		return identity{r.namespace, parent.Kind, parent.Name}
	}
	if name, found := workloads.DeploymentOf(r.all()[0], r.name); found && !known && r.kind == "ReplicaSet" {
		return identity{r.namespace, "Deployment", name}
	}
	return r.identity
}

func (c *Counts) add(more Counts) {
	c.Pods, c.Pending = c.Pods+more.Pods, c.Pending+more.Pending
	c.Zones, c.Values = addRows(c.Zones, more.Zones), addRows(c.Values, more.Values)
}

func addRows(rows, more []Row) []Row {
	for _, row := range more {
		i, found := slices.BinarySearchFunc(rows, row, compareRows)
		if !found {
			rows = slices.Insert(rows, i, row)
			continue
		}
		sum := &rows[i]
		if sum.Pods, sum.Away, sum.Terminating = sum.Pods+row.Pods, sum.Away+row.Away, sum.Terminating+row.Terminating; row.Share != nil {
			sum.Share = new(*row.Share + *cmp.Or(sum.Share, new(0)))
		}
	}
	return rows
}

func compareRows(a, b Row) int {
	return cmp.Or(cmp.Compare(a.Label, b.Label), cmp.Compare(a.Name, b.Name))
}
