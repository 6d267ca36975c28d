package search_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/search"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// onOffer has the same nodes on offer for every pod.
type onOffer struct{ nodes, awaited []string }

func (*onOffer) Ahead(*v1.Pod) (<-chan struct{}, time.Time) { return nil, time.Time{} }
func (*onOffer) Deferring(*v1.Pod) sets.Set[types.UID]      { return nil }
func (o *onOffer) OnOffer(*v1.Pod) search.Offers            { return o }
func (o *onOffer) Cover(node fwk.NodeInfo) bool             { return slices.Contains(o.nodes, node.Node().Name) }
func (o *onOffer) Await(node fwk.NodeInfo)                  { o.awaited = append(o.awaited, node.Node().Name) }

func TestAPodKeepsOffNodesThatAreOnOffer(t *testing.T) {
	prefersA := sample.Set(settings.PreferZones, "a")
	nominated := func(pod *v1.Pod) { pod.Status.NominatedNodeName = "a1" }
	// a1 is empty and scores best. a2 has 2 CPUs left, and b1 has 1.
	for name, c := range map[string]struct {
		shape     sample.Option
		offered   []string
		node      string
		setsAside bool
	}{
		"another node is on offer":         {sample.CPU("100m"), []string{"a2"}, "a1", false},
		"it takes the next best":           {sample.CPU("100m"), []string{"a1"}, "a2", false},
		"or the one after that":            {sample.CPU("100m"), []string{"a1", "a2"}, "b1", false},
		"it fits nowhere else":             {sample.CPU("3"), []string{"a1"}, "", true},
		"it does not leave its zone":       {sample.All(sample.CPU("100m"), prefersA), []string{"a1", "a2"}, "", true},
		"nor its nomination":               {sample.All(sample.CPU("100m"), nominated), []string{"a1"}, "", true},
		"one that fits nowhere just fails": {sample.CPU("5"), []string{"a1"}, "", false},
	} {
		t.Run(name, func(t *testing.T) {
			s := plugintest.New(t, "", sample.Node("a1", "a"), sample.Node("a2", "a"), sample.Node("b1", "b"),
				plugintest.Admitted(sample.Pod("two", sample.OnNode("a2"), sample.CPU("2"))), plugintest.Admitted(sample.Pod("three", sample.OnNode("b1"), sample.CPU("3"))))
			offers := &onOffer{nodes: c.offered}
			s.Search.GiveWayTo(offers)
			// The second pod goes by the ranking, or the failures, of the first.
			for i := range 2 {
				offers.awaited = nil
				result, err := s.Place(plugintest.Admitted(sample.Pod(fmt.Sprint("p", i), c.shape)))
				if result.SuggestedHost != c.node || (err == nil) != (c.node != "") || slices.Equal(offers.awaited, []string{"a1"}) != c.setsAside {
					t.Errorf("pod %d: got node %q and error %v, and it awaits %v", i, result.SuggestedHost, err, offers.awaited)
				}
			}
		})
	}
}
