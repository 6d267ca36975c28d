package batching_test

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// Below 100 nodes one ranking serves every pod, so that its reuse alone is measured.
func BenchmarkReusedRanking(b *testing.B) {
	objects := []runtime.Object{webService}
	for i := range 99 {
		objects = append(objects, sample.Node(fmt.Sprint("n", i), []string{"a", "b", "c"}[i%3]))
	}
	for name, tier := range map[string]string{"default spreading": "web", "no spreading": "batch"} {
		b.Run(name, func(b *testing.B) {
			s, pod := plugintest.New(b, "", objects...), plugintest.Admitted(sample.Pod("p", sample.Label("tier", tier)))
			for b.Loop() {
				if _, err := s.Find(framework.NewCycleState(), pod); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
