package scheduler_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

// manifestsIn returns the whole manifests among a page's YAML examples.
func manifestsIn(f *fixture.Fixture, page string) []string {
	f.T.Helper()
	text, err := os.ReadFile(fixture.Path(f.T, page))
	f.Must(err)
	var manifests []string
	for _, match := range regexp.MustCompile("(?s)```yaml\n(apiVersion:.*?)```").FindAllStringSubmatch(string(text), -1) {
		manifests = append(manifests, match[1])
	}
	return manifests
}

func TestThePlacementPages(t *testing.T) {
	f := fixture.New(t)
	f.AddZones("a", "b", "c")
	f.AddNodes(sample.Node("a2", "a", "gpu=true", "disk=nvme"))
	f.StartScheduler()
	for _, manifest := range slices.Concat(manifestsIn(f, "docs/placement.md"), manifestsIn(f, "docs/groups.md"), manifestsIn(f, "docs/gate.md")) {
		f.Apply(manifest)
	}
	f.BoundTo("trainer", "a2")
	f.BoundTo("patient", "b1")
	f.BoundTo("gated", "b1")
	equal(t, "replicas by zone", f.Zones(f.AllBound("app=db", 6)), map[string]int{"a": 2, "b": 2, "c": 2})
	oneZone(f, f.AllBound("job-name=shuffle", 4))
}

func TestTheAKSExample(t *testing.T) {
	f := fixture.New(t)
	f.AddNodes(sample.Node("non-zonal", "0", "kubernetes.azure.com/priority=regular"))
	f.StartScheduler()
	f.Apply(manifestsIn(f, "docs/fields.md")[2])
	f.Pending("zonal", settings.Zones.Key())
	f.AddNodes(sample.Node("zonal", "eastus2-2", "kubernetes.azure.com/priority=spot"))
	equal(t, "priority", f.BoundTo("zonal", "zonal").Annotations["kubernetes.azure.com/priority"], "spot")
}

func TestTheFieldsPage(t *testing.T) {
	f := fixture.New(t)
	node := sample.Node("n", "a", "eks.amazonaws.com/capacityType=SPOT")
	node.Annotations = sample.Map("dc.example.com/rack=Room 1")
	f.AddNodes(node)
	examples := manifestsIn(f, "docs/fields.md")
	_, body, _ := strings.Cut(examples[1], "kind: KubeSchedulerConfiguration\n")
	f.StartScheduler(f.Config(body))
	f.Apply(examples[0])
	equal(t, "zone", f.BoundTo("reader", "n").Annotations[sample.Zone], "a")
	pod := f.Bound(f.AddPod("p", sample.Reads(sample.Rack)))
	equal(t, "values", []string{pod.Annotations[sample.Rack], pod.Annotations["example.com/capacity"], pod.Labels["example.com/capacity"]}, []string{"Room 1", "SPOT", "SPOT"})
}

func TestTheSharesPage(t *testing.T) {
	f := fixture.New(t)
	for _, zone := range []string{"a", "b", "c"} {
		for _, pool := range []string{"on-demand", "spot"} {
			f.AddNodes(sample.Node(zone+"-"+pool, zone, "karpenter.sh/capacity-type="+pool))
		}
	}
	f.StartScheduler()
	for _, manifest := range manifestsIn(f, "docs/shares.md") {
		f.Apply(manifest)
	}
	equal(t, "web by zone", f.Zones(f.AllBound("app=web", 6)), map[string]int{"a": 2, "b": 2, "c": 2})
	workers := f.AllBound("app=worker", 24)
	equal(t, "workers by zone", f.Zones(workers), map[string]int{"a": 8, "b": 8, "c": 8})
	equal(t, "on spot", len(slices.DeleteFunc(workers, func(pod v1.Pod) bool { return !strings.HasSuffix(pod.Spec.NodeName, "spot") })), 18)
}
