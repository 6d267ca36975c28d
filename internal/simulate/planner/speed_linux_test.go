package planner_test

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate/planner"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// cpuTime includes the garbage collector, and leaves out whatever else the machine does.
func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkPlan has 5,000 nodes of one GPU, in 50 racks of 3 zones. Each runs one pod. Only for the first plan are they new to the planner.
func BenchmarkPlan(b *testing.B) {
	oneGPU, spread := asks("cpu=1", "gpu=1"), sample.All(sample.Set(settings.Spread, "even"), sample.OwnedBy("batch/v1", "Job"))
	for _, c := range []struct {
		name    string
		members int
		option  sample.Option
		// taken is how many nodes have their GPU in use. launcher adds a member that takes up a node.
		taken           int
		launcher, waits bool
	}{
		{name: "8 in a rack", members: 8, option: inRackOrInZone},
		{name: "8 in a rack, evicting", members: 8, option: sample.All(inRackOrInZone, urgent), taken: 5000},
		{name: "2000", members: 2000},
		{name: "2000 packed", members: 2000, option: asCloseAsItCan},
		{name: "2000 with spread", members: 2000, option: spread},
		{name: "2000 by ordinal", members: 2000, option: sample.Set(settings.ZoneByOrdinal, "a,b,c")},
		{name: "200 on hosts of their own", members: 200, option: sample.Shuns(v1.LabelHostname, ourGang)},
		{name: "8 evicting", members: 8, option: urgent, taken: 5000},
		{name: "2000 evicting", members: 2000, option: urgent, taken: 5000},
		{name: "200 with spread, evicting", members: 200, option: sample.All(spread, urgent), taken: 5000},
		{name: "50 with a hard spread, evicting", members: 50, option: sample.All(sample.SpreadOver(sample.Zone, ourGang), urgent), taken: 5000},
		{name: "2000 with no room", members: 2000, taken: 5000, waits: true},
		{name: "100 one short", members: 100, taken: 4901, waits: true},
		{name: "100 one short in every rack", members: 100, option: inOneRack, launcher: true, waits: true},
	} {
		b.Run(c.name, func(b *testing.B) {
			if c.option == nil {
				c.option = sample.All()
			}
			var pods []runtime.Object
			for i := range c.members {
				pods = append(pods, newMember(i, oneGPU, c.option))
			}
			if c.launcher {
				pods = append(pods, newMember(c.members, asks("cpu=3"), c.option))
			}
			w, logger := newWorld(b, plugintest.New(b, "", pods...)), klog.Background()
			for i := range 5000 {
				name, load := fmt.Sprintf("%c.r%d.%d", 'a'+i%50%3, i%50, i), asks("cpu=1")
				if i < c.taken {
					load = oneGPU
				}
				// Straight into the cache, since the world would bring the snapshot up to date each time.
				w.Cache.AddNode(logger, newNode(name, "gpu=1"))
				w.must(w.Cache.AddPod(logger, plugintest.Admitted(sample.Pod(name, sample.OnNode(name), load))))
			}
			for _, pod := range pods {
				w.add(pod.(*v1.Pod))
			}
			check := func(outcome planner.Outcome) {
				if waits := outcome.Gap != nil; waits != c.waits {
					b.Fatalf("got the gap %+v", outcome.Gap)
				} else if waits {
					w.Known = outcome.Gap.Brief
				}
			}
			w.simulate(func(*simulate.Simulation) error { return nil }) // The first snapshot is no part of a plan.
			began := cpuTime(b)
			check(w.planOnce())
			first := cpuTime(b) - began
			for b.Loop() {
				check(w.planOnce())
			}
			each := (cpuTime(b) - began - first).Seconds() * 1000 / float64(b.N)
			b.ReportMetric(first.Seconds()*1000, "cpu-ms/first")
			b.ReportMetric(each, "cpu-ms/plan")
			b.ReportMetric(each/float64(len(pods)), "cpu-ms/member")
		})
	}
}
