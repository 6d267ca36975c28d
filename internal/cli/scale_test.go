package cli

import (
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/closing"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/overview"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// largeCluster has ten pods for each node, in workloads of ten: even spreads, strict ones, groups, and StatefulSets with volumes.
func largeCluster(nodes int) kubernetes.Interface {
	objects := []runtime.Object{&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}}
	zoneOf := func(node int) string { return string(rune('a' + node%3)) }
	for n := range nodes {
		objects = append(objects, sample.Node(fmt.Sprint("n", n), zoneOf(n)))
		workload := fmt.Sprint("w", n)
		for i := range 10 {
			name, node, kind := fmt.Sprint(workload, "-", i), (n+i)%nodes, "ReplicaSet"
			options := sample.Set(settings.Spread, "even")
			switch n % 4 {
			case 1:
				options = sample.All(options, sample.Set(settings.FallbackAfter, "never"))
			case 2:
				options, node = sample.Group(workload), n
			case 3:
				options, kind = sample.All(options, sample.Claim(name)), "StatefulSet"
				inZone := sample.Pod("", sample.RequireZones(zoneOf(node))).Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
				objects = append(objects,
					&v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.PersistentVolumeSpec{NodeAffinity: &v1.VolumeNodeAffinity{Required: inZone}}},
					&v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: v1.PersistentVolumeClaimSpec{VolumeName: name}})
			}
			pod := sample.Pod(name, options, sample.Label("app", workload), sample.CPU(fmt.Sprint(1+n%300, "m")), sample.OnNode(fmt.Sprint("n", node)), sample.OwnedBy("apps/v1", kind))
			pod.Namespace, pod.UID, pod.OwnerReferences[0].Name, pod.OwnerReferences[0].UID = "shop", types.UID(name), workload, types.UID(workload)
			objects = append(objects, pod)
		}
	}
	return fake.NewSimpleClientset(objects...)
}

// atScale reports the time for each pod, which must not grow with the cluster.
func atScale(b *testing.B, run func(*testing.B, *reader.Cluster, *setup.Setup)) {
	config, err := setup.Defaults("a benchmark")
	if err != nil {
		b.Fatal(err)
	}
	for _, nodes := range []int{500, 5000} {
		b.Run(fmt.Sprint(nodes, " nodes"), func(b *testing.B) {
			client := largeCluster(nodes)
			for b.Loop() {
				run(b, reader.New(b.Context(), client, "records"), config)
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*10*nodes), "µs/pod")
		})
	}
}

func BenchmarkWorkloads(b *testing.B) {
	atScale(b, func(b *testing.B, c *reader.Cluster, config *setup.Setup) {
		if report, err := overview.Survey(b.Context(), c, config, metav1.NamespaceAll, labels.Everything(), time.Now()); err != nil || len(report.Workloads) == 0 {
			b.Fatal(report, err)
		}
	})
}

func BenchmarkClose(b *testing.B) {
	atScale(b, func(b *testing.B, c *reader.Cluster, config *setup.Setup) {
		report, err := closing.Close(b.Context(), c, config, closing.Request{Zone: "c", Force: true, Labels: config.Profiles[0].Zones.Labels}, time.Now())
		if err != nil {
			b.Fatal(err)
		}
		if report.ListPods(b.Context(), c, config, "shop"); report.Pods == nil || len(report.Pods.Waiting) == 0 {
			b.Fatal(report.Notes)
		}
	})
}
