package planner_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func prefersNode(name string) sample.Option { return sample.PreferNodes(100, v1.LabelHostname, name) }

func prefersZone(name string) sample.Option { return sample.Set(settings.PreferZones, name) }

func TestAGangThatFitsIsPlaced(t *testing.T) {
	cases{
		"where the scores prefer, if all fit there": func(w *world) {
			w.node("a.tight", "cpu=2")
			w.node("a.roomy", "cpu=64")
			w.gang(2, asks("cpu=1"), prefersNode("a.roomy"))
			w.placed(counts{"a.roomy": 2})
		},
		"the largest on the tightest node, whatever the scores prefer": func(w *world) {
			w.node("a.tight")
			w.node("a.roomy", "cpu=6")
			w.gang(2, asks("cpu=3"), prefersNode("a.tight"))
			w.gang(1, wholeNode, prefersNode("a.roomy"))
			w.placed(counts{"a.roomy": 2, "a.tight": 1})
		},
		"a small member leaves the large ones their nodes": func(w *world) {
			w.node("b.small", "cpu=1")
			w.nodes(counts{"a": 3})
			w.gang(1, asks("cpu=1"), prefersNode("a.0"))
			w.gang(3, wholeNode)
			w.placed(counts{"a": 3, "b": 1})
		},
		"a member with more CPU leaves the others their GPUs": func(w *world) {
			w.node("b.plain", "cpu=16")
			w.nodes(counts{"a": 2}, "gpu=1")
			w.gang(1, wholeNode, prefersNode("a.0"))
			w.gang(2, asks("cpu=1", "gpu=1"))
			w.placed(counts{"a": 2, "b": 1})
		},
		"a member that can go anywhere leaves another its only node": func(w *world) {
			w.nodes(counts{"a": 1, "b": 1})
			w.gang(1, wholeNode, prefersZone("a"))
			w.gang(1, wholeNode, sample.Set(settings.Zones, "a"))
			w.placed(counts{"a": 1, "b": 1})
		},
		"in the zone that has a port for each": func(w *world) {
			w.nodes(counts{"a": 3, "b": 3})
			w.runs("", "a.0", hostPort)
			w.gang(3, inOneZone, hostPort, prefersZone("a"))
			w.placed(counts{"b": 3})
		},
		"members that join one that comes last": func(w *world) {
			w.nodes(counts{"a": 1})
			w.gang(5, asks("cpu=500m"), sample.Joins(sample.Zone, "role=leader"))
			w.gang(1, sample.Label("role", "leader"))
			w.placed(counts{"a": 6})
		},
		"their leader goes where they can follow": func(w *world) {
			w.nodes(counts{"a": 1, "b": 3})
			w.gang(2, wholeNode, sample.Joins(sample.Zone, "role=leader"))
			w.gang(1, wholeNode, sample.Label("role", "leader"), prefersZone("a"))
			w.placed(counts{"b": 3})
		},
		"members that join each other, in the only zone that holds all": func(w *world) {
			w.nodes(counts{"a": 2, "b": 3, "c": 1})
			w.gang(3, wholeNode, sample.Joins(sample.Zone, ourGang), prefersZone("a"))
			w.placed(counts{"b": 3})
		},
		"and in the only rack of their group's zone": func(w *world) {
			w.nodes(counts{"a.r1": 2, "a.r2": 3, "b.r3": 1})
			w.gang(3, wholeNode, inOneZone, sample.Joins(sample.Rack, ourGang), prefersNode("a.r1.0"))
			w.placed(counts{"a.r2": 3})
		},
		"members that shun each other": func(w *world) {
			w.nodes(counts{"a": 2, "b": 2})
			w.gang(3, sample.Shuns(sample.Zone, ourGang))
			w.waits("the cluster has room for 2 of 3", "anti-affinity")
			w.node("c.0")
			w.placed(counts{"a": 1, "b": 1, "c": 1})
		},
		"members with a hard spread": func(w *world) {
			w.nodes(counts{"a": 4, "b": 1})
			w.gang(4, wholeNode, sample.SpreadOver(sample.Zone, ourGang))
			w.waits("room for 3 of 4", "topology spread")
			w.node("b.1")
			w.placed(counts{"a": 2, "b": 2})
		},
		"members with zones by ordinal": func(w *world) {
			w.nodes(counts{"a": 4, "b": 1})
			w.gang(4, wholeNode, sample.Set(settings.ZoneByOrdinal, "a,b"))
			w.waits("room for 3 of 4")
			w.node("b.1")
			w.placed(counts{"a": 2, "b": 2})
		},
		"two groups, of which the first would take the other's zone": func(w *world) {
			w.nodes(counts{"a": 3, "b": 2})
			w.gang(2, wholeNode, sample.Group("1"), prefersZone("a"))
			w.gang(3, wholeNode, sample.Group("2"))
			w.placed(counts{"a": 3, "b": 2})
		},
		"a group that may fall back keeps to one zone while one holds it": func(w *world) {
			w.nodes(counts{"a": 2, "b": 3})
			w.gang(3, wholeNode, inOneZone, sample.Set(settings.FallbackAfter, "0s"))
			w.placed(counts{"b": 3})
			w.gang(2, wholeNode, inOneZone, sample.Set(settings.FallbackAfter, "0s"))
			w.placed(counts{"a": 2, "b": 3})
		},
		"members beyond minMember take what room there is": func(w *world) {
			w.nodes(counts{"a": 4})
			w.gang(5, wholeNode)
			w.Spec.MinMember = 3
			w.placed(counts{"a": 4})
		},
		"one that fits nowhere is left out, if the others are enough": func(w *world) {
			w.nodes(counts{"a": 2})
			w.gang(1, asks("cpu=1"), sample.NodeSelector("absent=label"))
			w.gang(2, wholeNode)
			w.Spec.MinMember = 2
			w.placed(counts{"a": 2})
		},
		"succeeded members count": func(w *world) {
			w.nodes(counts{"a": 1})
			w.gang(1, wholeNode)
			w.Spec.MinMember, w.Finished = 3, 2
			w.placed(counts{"a": 1})
		},
		"a gang that has started takes what there is": func(w *world) {
			w.nodes(counts{"a": 2})
			w.bound("a.0", wholeNode)
			w.gang(3, wholeNode)
			w.placed(counts{"a.1": 1})
		},
		"a previous plan is taken again while it holds": func(w *world) {
			w.nodes(counts{"a": 2})
			w.gang(2, wholeNode, prefersZone("b"))
			w.Previous = w.placed(counts{"a": 2})
			w.nodes(counts{"b": 2})
			w.equal("the same", w.placed(counts{"a": 2}).Same, true)
			w.fill("a.0")
			w.equal("the same", w.placed(counts{"b": 2}).Same, false)
		},
	}.run(t)
}

func TestAGangThatDoesNotFitSaysWhatItLacks(t *testing.T) {
	cases{
		"its best rack": func(w *world) {
			w.nodes(counts{"a.r6": 5, "a.r7": 6, "b.r8": 2})
			w.gang(8, wholeNode, inOneRack)
			gap := w.waits(`PodGroup "g" does not fit: no single example.com/rack holds it, and example.com/rack r7 has room for 6 of 8. It cannot place its minMember of 8 pods`, "Insufficient cpu")
			w.equal("the gap", fmt.Sprintf("%s, %d, %d", gap.Domain, gap.Room, gap.Needed), "example.com/rack r7, 6, 8")
		},
		"the zone of that rack": func(w *world) {
			w.nodes(counts{"a.r1": 1, "b.r1": 2})
			w.gang(3, wholeNode, inOneRack, inOneZone)
			w.waits("in topology.kubernetes.io/zone b, example.com/rack r1 has room for 2 of 3")
		},
		"its best zone": func(w *world) {
			w.nodes(counts{"a": 1, "b": 2})
			w.gang(3, wholeNode, inOneZone)
			w.waits("no single zone holds it, and zone b has room for 2 of 3")
		},
		"a rack, where no node has the wider label": func(w *world) {
			w.nodes(counts{"-.r1": 2})
			w.gang(3, wholeNode, inRackOrInZone)
			w.waits("rack r1 has room for 2 of 3")
		},
		"GPUs, under the name of Kubernetes' own field": func(w *world) {
			w.nodes(counts{"a": 20}, "gpu=1")
			w.gang(25, asks("gpu=1"))
			w.Spec.Native = true
			w.waits("the cluster has room for 20 of 25", "minCount of 25", "Insufficient example.com/gpu")
		},
		"ports": func(w *world) {
			w.nodes(counts{"a": 2})
			w.gang(3, hostPort)
			w.waits("room for 2 of 3", "free ports")
		},
		"room that lies in pieces": func(w *world) {
			w.nodes(counts{"a": 2})
			w.gang(3, asks("cpu=2500m"))
			w.waits("room for 2 of 3")
		},
		"room that each kind would have alone": func(w *world) {
			w.nodes(counts{"a": 2})
			w.gang(2, wholeNode)
			w.gang(1, asks("cpu=1"))
			w.waits("room for 2 of 3", `"g-2"`)
		},
		"the rack that takes the most, not the one whose counts promise it": func(w *world) {
			w.nodes(counts{"a.r1": 2, "a.r2": 3})
			w.gang(3, wholeNode, inOneRack)
			w.gang(1, asks("cpu=3"), inOneRack)
			w.waits("rack r2 has room for 3 of 4")
		},
		"a member's claim": func(w *world) {
			w.nodes(counts{"a": 1})
			w.gang(1)
			w.gang(1, sample.Claim("absent"))
			w.waits("room for 1 of 2", `"g-1"`, `"absent" not found`)
		},
		"a label": func(w *world) {
			w.nodes(counts{"a": 2})
			w.gang(2, inOneRack)
			w.waits("no node has the label " + sample.Rack)
		},
		"nodes, however many kinds it has": func(w *world) {
			for i := range 12 {
				w.gang(1, asks(fmt.Sprint("cpu=", i+1)))
			}
			w.Spec.MinMember = 1
			w.waits("the cluster has no nodes")
		},
		"agreement": func(w *world) {
			w.nodes(counts{"a.r1": 1})
			w.gang(1, inOneRack)
			w.gang(1, inRackOrInZone)
			w.waits(`pack-by differs: "g-0" and "g-1"`)
		},
		"only when that has changed": func(w *world) {
			w.nodes(counts{"a": 1})
			w.gang(3, wholeNode)
			w.Known = w.waits("1 of 3").Brief
			w.equal("the reason is left out", w.waits().Reason == nil, true)
			w.node("a.1")
			w.waits("2 of 3")
		},
		"and when it stops holding out": func(w *world) {
			w.nodes(counts{"a": 1, "b": 1})
			w.gang(2, wholeNode, prefersZone("a"), sample.Set(settings.FallbackAfter, "1h"))
			changes := w.plan().Changes
			w.equal("the time", changes.Equal(w.members[0].CreationTimestamp.Add(time.Hour)), true)
			defer w.Clock.SetTime(w.Clock.Now())
			w.Clock.SetTime(changes.Add(time.Minute))
			w.placed(counts{"a": 1, "b": 1})
		},
	}.run(t)
}

func TestMinResources(t *testing.T) {
	// As with Spark, the PodGroup has one member, and speaks for pods that this one will create.
	driver := func(w *world, minResources string, options ...sample.Option) {
		w.gang(1, asks("cpu=1"), inOneZone, sample.All(options...))
		w.Spec.MinResources = resources(minResources)
	}
	expects := func(w *world, node, minResources string) {
		w.Expected = append(w.Expected, planner.Expectation{MinResources: resources(minResources), Bound: []*v1.Pod{w.runs("", node, asks("cpu=1"))}})
	}
	cases{
		"the driver takes a zone with room for its executors": func(w *world) {
			w.nodes(counts{"a": 1, "b": 2})
			driver(w, "cpu=7", prefersZone("a"))
			w.placed(counts{"b": 1})
		},
		"or waits": func(w *world) {
			w.nodes(counts{"a": 2, "b": 2})
			driver(w, "cpu=9")
			w.waits("no single zone has room for its minResources (cpu=9)")
		},
		"a number of pods": func(w *world) {
			w.nodes(counts{"a": 1, "b": 2}, "pods=2")
			driver(w, "pods=3", prefersZone("a"))
			w.placed(counts{"b": 1})
		},
		"more than can be counted": func(w *world) {
			w.nodes(counts{"a": 2}, "memory=7Ei")
			driver(w, "memory=1e30")
			w.waits("minResources")
		},
		"a node that is cordoned has no room": func(w *world) {
			w.node("a.0")
			cordoned := newNode("a.1")
			cordoned.Spec.Unschedulable = true
			w.AddNode(cordoned)
			driver(w, "cpu=7")
			w.waits("minResources")
		},
		"executors may select other nodes than the driver": func(w *world) {
			w.node("a.0")
			w.node("a.1", "gpu=2")
			driver(w, "gpu=2", sample.NodeSelector(v1.LabelHostname+"=a.0"))
			w.placed(counts{"a.0": 1})
		},
		"lower pods' room counts, and none is evicted for it": func(w *world) {
			w.nodes(counts{"a": 2, "b": 1})
			w.fill("a.0")
			w.fill("b.0", w.endsIn(time.Hour))
			driver(w, "cpu=7", urgent)
			w.placed(counts{"a.1": 1})
		},
		"a gang that has started is not held back": func(w *world) {
			w.nodes(counts{"a": 1})
			w.bound("a.0", inOneZone)
			driver(w, "cpu=100")
			w.placed(counts{"a": 1})
		},
		"another gang's steers it": func(w *world) {
			w.nodes(counts{"a": 2, "b": 2})
			expects(w, "a.0", "cpu=6")
			driver(w, "cpu=6", prefersZone("a"))
			w.placed(counts{"b": 1})
		},
		"unless there is room for both": func(w *world) {
			w.nodes(counts{"a": 3, "b": 2})
			expects(w, "a.0", "cpu=6")
			driver(w, "cpu=6", prefersZone("a"))
			w.placed(counts{"a": 1})
		},
		"and does not block it": func(w *world) {
			w.nodes(counts{"a": 2})
			expects(w, "a.0", "cpu=8")
			w.gang(1, wholeNode, inOneZone)
			w.placed(counts{"a": 1})
		},
	}.run(t)
}

func TestDevicesThatDRAServes(t *testing.T) {
	t.Parallel()
	var slices []runtime.Object
	for _, node := range []string{"a.r1.0", "a.r2.0", "a.r2.1"} {
		slices = append(slices, &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: node}, Spec: resourcev1.ResourceSliceSpec{
			Driver: "example.com", NodeName: &node, Pool: resourcev1.ResourcePool{Name: node, ResourceSliceCount: 1}, Devices: []resourcev1.Device{{Name: "first"}, {Name: "second"}},
		}})
	}
	w := newWorld(t, plugintest.New(t, "", slices...))
	w.nodes(counts{"a.r1": 2, "a.r2": 3})
	w.gang(4, asks("gpu=1"), inOneRack)
	w.Spec.MinResources = resources("gpu=4")
	w.waits("room for 0 of 4")

	// No node changes when the class comes, so what the planner remembers of them must not count.
	class := &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: "gpu"}, Spec: resourcev1.DeviceClassSpec{ExtendedResourceName: new(string(gpu))}}
	w.must(w.Client.Tracker().Add(class))
	w.must(wait.PollUntilContextTimeout(t.Context(), time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		return w.Profile.SharedDRAManager().DeviceClassResolver().GetDeviceClass(gpu) != nil, nil
	}))
	for range 2 { // The first plan has given its devices back.
		w.placed(counts{"a.r2.0": 2, "a.r2.1": 2})
	}
	w.gang(1, asks("gpu=1"), inOneRack)
	w.waits("rack r2 has room for 4 of 5")
}

func TestMembersWithSharesKeepToThem(t *testing.T) {
	t.Parallel()
	var pods []runtime.Object
	for i := range 12 {
		pods = append(pods, newMember(i, wholeNode, sample.Set(settings.Spread, "even"), sample.OwnedBy("batch/v1", "Job")))
	}
	w := newWorld(t, plugintest.New(t, "", pods...))
	for _, pod := range pods {
		w.add(pod.(*v1.Pod))
	}
	w.nodes(counts{"a": 9, "b": 9, "c": 9})
	w.placed(counts{"a": 4, "b": 4, "c": 4})
	// Each that falls back counts for the next.
	w.fill("c")
	w.placed(counts{"a": 6, "b": 6})
}

func TestErrors(t *testing.T) {
	fails := func(ctx context.Context, w *world) (err error) {
		w.simulate(func(sim *simulate.Simulation) error {
			_, err = w.planner.Plan(ctx, sim, w.Request)
			return nil
		})
		return err
	}
	cases{
		"no member": func(w *world) { w.equal("an error", fails(w.Context(), w) != nil, true) },
		"no such profile": func(w *world) {
			w.node("a.0")
			w.gang(1, sample.Scheduler("another"))
			w.equal("it is named", strings.Contains(fmt.Sprint(fails(w.Context(), w)), `"another"`), true)
		},
		"the scheduler stops": func(w *world) {
			w.node("a.0")
			w.gang(1)
			ctx, cancel := context.WithCancel(w.Context())
			cancel()
			w.equal("it is cancelled", errors.Is(fails(ctx, w), context.Canceled), true)
		},
	}.run(t)
}
