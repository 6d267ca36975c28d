package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/realistic"
)

const (
	realisticSeed = 1
	// maxUnrelatedGrowth bounds the CPU a pod among ten times the unrelated pods.
	maxUnrelatedGrowth = 1.5
)

var (
	realisticTarget = target{2, 0.3}
	// The mix goes first, so that it meets a process which has placed nothing.
	realisticKinds = slices.Concat([]*realistic.Kind{realistic.Mix}, realistic.Kinds, []*realistic.Kind{realistic.Gated})
)

func partOf(kind *realistic.Kind) string { return "real-" + kind.Name }

func realisticParts() (parts []string) {
	for _, kind := range realisticKinds {
		parts = append(parts, partOf(kind))
	}
	return append(parts, unrelatedPart, limitPart)
}

type realisticResults struct {
	// Rows has the mix first, if Sparse or BareBindings were measured.
	Rows []speedRow
	// Sparse is ours on the mix, while only SparsePods of the RunningPods run.
	Sparse                             []measurement
	Workloads, RunningPods, SparsePods int
	BareBindings                       []float64
}

// realisticRig has a realistic cluster on its API server.
type realisticRig struct {
	*rig
	cluster *realistic.Cluster
	loader  *realistic.Loader
	// even has the running pods with spread: even.
	even []*v1.Pod
}

func measureRealistic(ctx context.Context, opts options, all *realisticResults) error {
	kinds := slices.DeleteFunc(slices.Clone(realisticKinds), func(kind *realistic.Kind) bool {
		compared := kind == realistic.Mix && (opts.runs(unrelatedPart) || opts.runs(limitPart))
		return !compared && !opts.runs(partOf(kind))
	})
	if len(kinds) == 0 {
		return nil
	}
	bare, err := newBareRig(ctx, "")
	if err != nil {
		return err
	}
	defer bare.Stop()
	bare.nodes = opts.RealisticNodes
	r := &realisticRig{rig: bare, cluster: realistic.New(realisticSeed, realistic.Options{Nodes: bare.nodes}), loader: &realistic.Loader{Client: bare.Client}}
	sparse, rest := r.objects(opts.Pods, all)
	if err := r.load(ctx, sparse); err != nil {
		return err
	}
	for run := 0; run < opts.Runs && opts.runs(unrelatedPart); run++ {
		mix, err := r.placeKinds(ctx, opts, ours, kinds[:1], func(*realistic.Kind) string { return unrelatedPart })
		if err != nil {
			return err
		}
		all.Sparse = append(all.Sparse, mix...)
	}
	if err := r.load(ctx, rest); err != nil {
		return err
	}
	for _, kind := range kinds {
		pods, _ := r.cluster.Pending(kind, opts.Pods)
		patched := slices.DeleteFunc(pods, func(pod *v1.Pod) bool { return !readsLabel(pod) && len(pod.Spec.SchedulingGates) == 0 })
		all.Rows = append(all.Rows, speedRow{Title: kind.Title, Target: realisticTarget, otherWrites: float64(len(patched)) / float64(opts.Pods)})
	}
	for run := range opts.Runs {
		for _, who := range inTurn(run) {
			measured, err := r.placeKinds(ctx, opts, who, kinds, partOf)
			if err != nil {
				return err
			}
			for i, m := range measured {
				all.Rows[i].add(who, m)
			}
		}
	}
	for run := 0; run < opts.Runs && opts.runs(limitPart); run++ {
		rate, err := r.bareBindings(ctx, opts.Pods)
		if err != nil {
			return err
		}
		all.BareBindings = append(all.BareBindings, rate)
	}
	return nil
}

// objects returns the cluster with only the sparse one's pods, and then its other pods.
// It is ready for count new pods of any kind: their volumes exist, and their ReplicaSets are scaled up.
func (r *realisticRig) objects(count int, all *realisticResults) (sparse, rest []runtime.Object) {
	inSparse, seen, added := sets.New[types.UID](), sets.New[types.UID](), map[types.UID]int32{}
	for _, object := range realistic.New(realisticSeed, realistic.Options{Nodes: r.nodes, Sparse: true}).Objects() {
		inSparse.Insert(object.(metav1.Object).GetUID())
	}
	for _, kind := range realisticKinds {
		pods, needs := r.cluster.Pending(kind, count)
		for _, object := range slices.Concat(needs, asObjects(pods)) {
			uid := object.(metav1.Object).GetUID()
			if seen.Has(uid) {
				continue
			}
			if pod, ok := object.(*v1.Pod); ok {
				added[pod.OwnerReferences[0].UID]++
			} else {
				sparse = append(sparse, object)
			}
			seen.Insert(uid)
		}
	}
	owners := sets.New[types.UID]()
	for _, object := range r.cluster.Objects() {
		switch object := object.(type) {
		case *appsv1.ReplicaSet:
			// The scheduler would not check the order of pods that outnumber their replicas.
			*object.Spec.Replicas += added[object.UID]
		case *v1.Pod:
			owners.Insert(object.OwnerReferences[0].UID)
			all.RunningPods++
			if hasShares(object) {
				r.even = append(r.even, object)
			} else {
				object.Status = v1.PodStatus{} // It takes a second write, and only the scale-down order reads it.
			}
			if !inSparse.Has(object.UID) {
				rest = append(rest, object)
				continue
			}
		}
		sparse = append(sparse, object)
	}
	all.Workloads, all.SparsePods = len(owners), all.RunningPods-len(rest)
	return sparse, rest
}

// readsLabel reports whether a pod takes a second write, since a Binding carries only annotations.
func readsLabel(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Containers[0].Env, func(variable v1.EnvVar) bool {
		return variable.ValueFrom != nil && variable.ValueFrom.FieldRef != nil && strings.HasPrefix(variable.ValueFrom.FieldRef.FieldPath, "metadata.labels[")
	})
}

func asObjects(pods []*v1.Pod) (objects []runtime.Object) {
	for _, pod := range pods {
		objects = append(objects, pod)
	}
	return objects
}

func (r *realisticRig) load(ctx context.Context, objects []runtime.Object) error {
	started := time.Now()
	err := r.loader.Create(ctx, objects)
	progress("realistic    created %d objects in %s", len(objects), time.Since(started).Round(time.Second))
	return err
}

// placeKinds has one process place each kind in turn, since it takes longer to start on this cluster than to place the pods.
func (r *realisticRig) placeKinds(ctx context.Context, opts options, who contender, kinds []*realistic.Kind, name func(*realistic.Kind) string) (measured []measurement, _ error) {
	started := time.Now()
	process, err := r.lead(ctx, who)
	if err != nil {
		return nil, err
	}
	defer process.Kill()
	progress("realistic    %s leads after %s", who.name, time.Since(started).Round(time.Second))
	if who == ours && !opts.smoke {
		time.Sleep(settlingTime)
	}
	for _, kind := range kinds {
		m, err := r.placeKind(ctx, opts, who, process, kind, name(kind))
		if err != nil {
			return nil, fmt.Errorf("%s, %s: %w", name(kind), who.name, err)
		}
		measured = append(measured, m)
	}
	return measured, nil
}

// placeKind freezes the leader while the pods are created, so that the rate is the scheduler's and not that of their creation.
func (r *realisticRig) placeKind(ctx context.Context, opts options, who contender, process *localcluster.Scheduler, kind *realistic.Kind, name string) (measurement, error) {
	pods, _ := r.cluster.Pending(kind, opts.Pods)
	if who == stock {
		for _, pod := range pods {
			realistic.ForStock(pod)
		}
	}
	var saveProfile func() error
	m, bound, err := r.measure(ctx, process, burst{name: name, who: who, count: len(pods), shares: slices.ContainsFunc(pods, hasShares),
		create: func() error {
			return errors.Join(freeze(ctx, process), r.loader.Create(ctx, asObjects(pods)))
		},
		release: func() error {
			saveProfile = startProfile(ctx, process, opts.profile, name+"-"+who.name)
			return syscall.Kill(process.PID(), syscall.SIGCONT)
		}})
	if err != nil {
		return m, err
	}
	return m, errors.Join(checkShares(slices.Concat(r.even, bound)), saveProfile(), r.remove(ctx, pods))
}

func (r *realisticRig) remove(ctx context.Context, pods []*v1.Pod) error {
	return parallel(ctx, len(pods), func(i int) error {
		return r.Client.CoreV1().Pods(pods[i].Namespace).Delete(ctx, pods[i].Name, metav1.DeleteOptions{})
	})
}

// unrelatedGrowth is the mix's CPU a pod in the full cluster, divided by that in the sparse one.
func (all *realisticResults) unrelatedGrowth() float64 {
	return median(each(all.Rows[0].Ours, cpu)) / median(each(all.Sparse, cpu))
}

func (all *results) writeRealistic(out *strings.Builder) {
	p, r := all.Plan, all.Realistic
	speedTable(out, all.heading("A realistic cluster", "%d new pods from many workloads in turn, on %d varied nodes that are half full with %d pods of %d workloads.",
		p.Pods, p.RealisticNodes, r.RunningPods, r.Workloads), r.Rows)
	if len(r.Sparse) > 0 {
		table(out, "The mix on zone-scheduler, among fewer and more pods of other workloads.", "case | running pods | pods/s | CPU ms a pod | ratio | target", 2, func(i int) []string {
			if i == 0 {
				return []string{"a tenth of the unrelated pods", fmt.Sprint(r.SparsePods), spread(each(r.Sparse, rate), 0), spread(each(r.Sparse, cpu), 2), "", ""}
			}
			full := r.Rows[0].Ours
			return []string{"ten times as many, as above", fmt.Sprint(r.RunningPods), spread(each(full, rate), 0), spread(each(full, cpu), 2),
				fmt.Sprintf("**%.2f**", r.unrelatedGrowth()), fmt.Sprint("≤ ", maxUnrelatedGrowth)}
		})
	}
	if len(r.BareBindings) > 0 {
		mix := r.Rows[0].Ours
		fmt.Fprintf(out, "\nWith no scheduler, this API server takes %s bare Bindings a second, each with its Event. The mix reaches %.0f, or %.0f%% of that, with %.2f writes a pod.\n"+
			"Until its last Binding, the API server and etcd use %s ms of CPU a pod, and the scheduler %s.\n",
			spread(r.BareBindings, 0), median(each(mix, rate)), 100*median(each(mix, rate))/median(r.BareBindings), slices.Max(each(mix, writes)),
			spread(each(mix, func(m measurement) float64 { return m.ServerBurstMillis }), 2), spread(each(mix, func(m measurement) float64 { return m.BurstMillis }), 2))
	}
}
