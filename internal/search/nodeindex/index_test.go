package nodeindex

import (
	"fmt"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/selection"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func infoOf(node *v1.Node) fwk.NodeInfo {
	info := framework.NewNodeInfo()
	info.SetNode(node)
	return info
}

func TestTheIndexAgreesWithAFullScan(t *testing.T) {
	for seed := range 20 {
		r, index := sample.NewRandom(seed), &Index{}
		var snapshot []fwk.NodeInfo
		for step := range 600 {
			switch i := r.IntN(len(snapshot) + 1); {
			case i == len(snapshot) || r.OneIn(3):
				snapshot = slices.Insert(snapshot, i, infoOf(r.Node(fmt.Sprint("n", step))))
			case r.OneIn(4):
				snapshot = slices.Delete(snapshot, i, i+1)
			case r.OneIn(10):
				r.Shuffle(len(snapshot), func(i, j int) { snapshot[i], snapshot[j] = snapshot[j], snapshot[i] })
			default:
				snapshot[i] = infoOf(r.Node(snapshot[i].Node().Name))
			}
			if r.OneIn(3) {
				continue // Several changes between two pods.
			}
			rule, err := (&selection.Policy{}).Rule(sample.Pod("p", sample.Set(settings.NodeSelector, r.Selector()+","+r.Selector())), sample.Namespace())
			if err != nil {
				t.Fatal(err)
			}
			want := sets.New[string]()
			for _, info := range snapshot {
				if rule.Admits(info.Node()) {
					want.Insert(info.Node().Name)
				}
			}
			if got := index.Matching(snapshot, rule.Key(), rule.Admits); !got.Equal(want) {
				t.Fatalf("seed %d, step %d, %s: they differ in %v", seed, step, rule.Key(), got.SymmetricDifference(want))
			}
			if len(index.queries) > maxQueries {
				t.Fatalf("seed %d: %d queries are kept", seed, len(index.queries))
			}
		}
	}
}

func TestAKnownQueryLooksOnlyAtChangedNodes(t *testing.T) {
	snapshot := []fwk.NodeInfo{infoOf(sample.Node("n1", "a")), infoOf(sample.Node("n2", "a")), infoOf(sample.Node("n3", "a"))}
	var index Index
	var looked []string
	matches := func(node *v1.Node) bool { looked = append(looked, node.Name); return true }
	index.Matching(snapshot, "key", matches)
	looked, snapshot[1], snapshot[2] = nil, infoOf(sample.Node("n2", "b")), infoOf(sample.Node("n3", "a"))
	if index.Matching(snapshot, "key", matches); !slices.Equal(looked, []string{"n2"}) {
		t.Errorf("looked at %v", looked)
	}
}
