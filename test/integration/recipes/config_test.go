package recipes

import (
	"fmt"
	"maps"
	"testing"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func startWith(f *fixture.Fixture, config string) {
	f.StartScheduler("--config=" + fixture.Path(f.T, examples+"config/"+config))
}

func TestCostLabelsByBackfill(t *testing.T) {
	f := fixture.New(t)
	f.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {example.com/cost-labels: "true"}}}`, f.Namespace))
	f.AddNodes(
		sample.Node("spot", "a", "node.kubernetes.io/instance-type=m7g.large", "karpenter.sh/capacity-type=spot"),
		sample.Node("bare", "b", "node.kubernetes.io/instance-type=metal"),
	)
	others := sample.Scheduler("default-scheduler")
	unselected := f.InNewNamespace()
	unselected.AddPod("left-alone", others, sample.OnNode("spot"))
	f.AddPod("on-spot", others, sample.OnNode("spot"))
	startWith(f, "cost-labels.yaml")
	f.AddPod("on-bare", others, sample.OnNode("bare"))

	for name, want := range map[string]map[string]string{
		"on-spot": sample.Map("example.com/zone=a", "example.com/instance-type=m7g.large", "example.com/capacity-type=spot"),
		"on-bare": sample.Map("example.com/zone=b", "example.com/instance-type=metal", "example.com/capacity-type=unknown"),
	} {
		f.Eventually("the labels of "+name, func() error {
			got := f.Pod(name).Labels
			delete(got, sample.Zone) // The API server's own, from 1.35.
			if !maps.Equal(got, want) {
				return fmt.Errorf("got %v, want %v", got, want)
			}
			return nil
		})
	}
	if got := unselected.Pod("left-alone").Labels["example.com/zone"]; got != "" {
		t.Errorf("a pod outside the selected namespaces got the zone %q", got)
	}
}

func TestFromKyvernoKeepsTheKeyAndItsFallback(t *testing.T) {
	f := fixture.New(t)
	f.AddZones("a", "b")
	startWith(f, "from-kyverno.yaml")
	f.ApplyFile(examples + "from-kyverno.yaml")
	for _, pod := range f.AllBound("app=gateway", 2) {
		wantZoneInEnv(f, &pod, zoneOf(f, &pod))
	}
	f.AddNodes(sample.Node("zoneless", ""))
	pod := f.Bound(f.AddPod("reads-nothing", sample.NodeSelector("kubernetes.io/hostname=zoneless")))
	if got := pod.Annotations["example.com/node-zone"]; got != "empty" {
		t.Errorf(`on a node without a zone the pod got %q, want "empty"`, got)
	}
}
