// Package realistic generates a cluster as real charts make it: varied nodes, about half full with many small workloads.
package realistic

import (
	"crypto/sha256"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// Options shape a cluster.
type Options struct {
	// Nodes is at least three. The pods, workloads and namespaces follow from it.
	Nodes int
	// Sparse scales nine in ten workloads to zero, but none that can matter to the pods of Mix.
	// All else stays, so its pods are some of the full cluster's, on the same nodes.
	Sparse bool
}

// Cluster is the same for one seed and one set of options.
type Cluster struct {
	random     sample.Random
	nodes      []*node
	namespaces []*v1.Namespace
	// caches has a workload for each namespace, which is what pod affinity points at. They get no new pods.
	caches, workloads []*workload
	// slots lists each node as often as it attracts pods.
	slots map[place][]*node
}

const (
	podsPerNode       = 10
	nodesPerNamespace = 20
	maxReplicas       = 50
	// maxGrowing is how many workloads the new pods come from.
	maxGrowing = 300
)

var created = metav1.NewTime(time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC))

// New generates a cluster.
func New(seed uint64, opts Options) *Cluster {
	c := &Cluster{random: sample.Random{Rand: rand.New(rand.NewPCG(seed, 0))}, slots: map[place][]*node{}}
	c.addNodes(opts.Nodes)

	pods := 0
	for i := range 1 + opts.Nodes/nodesPerNamespace {
		name := fmt.Sprint("team-", i)
		c.namespaces = append(c.namespaces, &v1.Namespace{ObjectMeta: meta("Namespace", "", name, sample.Map(v1.LabelMetadataName+"="+name))})
		cache := c.newWorkload(Default, name, "cache", nil)
		pods += c.run(cache, 1+c.random.IntN(3))
		c.caches = append(c.caches, cache)
	}
	deck := deal(c.random, Kinds, func(k *Kind) int { return k.percent })
	for i := 0; pods < podsPerNode*opts.Nodes && i < podsPerNode*opts.Nodes || i < len(Kinds); i++ {
		// The powers make a few namespaces and workloads large, and most small.
		cache := c.caches[int(float64(len(c.caches))*math.Pow(c.random.Float64(), 1.5))]
		replicas := 1 + int(float64(min(maxReplicas, opts.Nodes/3))*math.Pow(c.random.Float64(), 5))
		w := c.newWorkload(deck[i%len(deck)], cache.namespace, fmt.Sprint(c.random.Text("api", "web", "worker", "gateway", "indexer", "store"), "-", i), cache)
		pods += c.run(w, replicas)
		c.workloads = append(c.workloads, w)
	}
	if opts.Sparse {
		for i, w := range c.workloads[len(c.growing(Mix)):] {
			// The step for each round of the deck lets every kind keep some.
			if (i+i/len(deck))%10 != 0 {
				w.nodes = nil
			}
		}
	}
	return c
}

// deal returns each of choices as often as its weight. One of each comes first, so that a small cluster has them all.
func deal[T any](r sample.Random, choices []T, weight func(T) int) []T {
	var rest []T
	for _, choice := range choices {
		rest = append(rest, slices.Repeat([]T{choice}, weight(choice)-1)...)
	}
	r.Shuffle(len(rest), func(i, j int) { rest[i], rest[j] = rest[j], rest[i] })
	return slices.Concat(choices, rest)
}

// Objects returns new copies of all that the cluster holds. Owners come before what they own, and claims before their volumes.
func (c *Cluster) Objects() []runtime.Object {
	objects := storage()
	for _, namespace := range c.namespaces {
		objects = append(objects, namespace.DeepCopy(), &v1.ServiceAccount{ObjectMeta: meta("ServiceAccount", namespace.Name, "default", nil)})
	}
	for _, n := range c.nodes {
		objects = append(objects, n.DeepCopy(), n.csiNode())
	}
	for _, w := range slices.Concat(c.caches, c.workloads) {
		objects = append(objects, w.owners()...)
		for ordinal, n := range w.nodes {
			objects = append(append(objects, w.volumes(ordinal)...), w.runningPod(ordinal, n))
		}
	}
	return objects
}

// Pending returns count new pods for zone-scheduler, from many workloads of the kind in turn, and the claims and volumes that they need.
// The cluster does not change, so the names in two calls overlap. The owners' replicas do not include these pods.
func (c *Cluster) Pending(kind *Kind, count int) (pods []*v1.Pod, needs []runtime.Object) {
	if kind == Gated {
		pods, needs = c.Pending(Even, count)
		for _, pod := range pods {
			sample.Gate(settings.ResolveGate)(pod)
		}
		return pods, needs
	}
	growing := c.growing(kind)
	for i := range count {
		w := growing[i%len(growing)]
		ordinal := w.replicas + i/len(growing)
		pods, needs = append(pods, w.pod(ordinal)), append(needs, w.volumes(ordinal)...)
	}
	return pods, needs
}

func (c *Cluster) growing(kind *Kind) []*workload {
	if kind == Mix {
		return c.workloads[:min(maxGrowing, max(len(Kinds), len(c.nodes)/16))]
	}
	growing := slices.DeleteFunc(slices.Clone(c.workloads), func(w *workload) bool { return w.kind != kind })
	return growing[:min(maxGrowing, len(growing))]
}

func meta(kind, namespace, name string, labels map[string]string) metav1.ObjectMeta {
	hash := digest(kind, namespace, name)
	uid := types.UID(hash[:8] + "-" + hash[8:12] + "-" + hash[12:16] + "-" + hash[16:20] + "-" + hash[20:])
	return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: uid, Labels: labels, CreationTimestamp: created}
}

// digest is 32 hexadecimal digits.
func digest(parts ...string) string {
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(strings.Join(parts, "/"))))
}
