package simulator_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

const cpusOfANode = 4

// The real pods need every free CPU. One that saw a simulation would either fail, or land on the node that is full.
func TestSimulationsBesideAStreamOfPods(t *testing.T) {
	const nodes, waves, podsOfAWave = 30, 10, 12
	f := fixture.New(t)
	f.AddNodes(sample.Node("full", "a"))
	for i := range nodes {
		f.AddNodes(sample.Node(fmt.Sprint("n", i), fmt.Sprint("zone-", i%3)))
	}
	load := f.Pod(f.AddPod("load", sample.OnNode("full"), sample.CPU("4")))
	r := start(f)

	ctx, stop := context.WithCancel(t.Context())
	var simulators sync.WaitGroup
	defer simulators.Wait()
	defer stop()
	var realPodsSeen, simulations atomic.Int64
	for range 2 {
		simulators.Go(func() {
			for ctx.Err() == nil {
				err := r.simulator.Run(ctx, func(sim *simulate.Simulation) error {
					realPodsSeen.Store(int64(nodes*cpusOfANode - freeCPUs(sim)))
					simulations.Add(1)
					return fillUp(f, sim, load)
				})
				if err != nil && ctx.Err() == nil {
					t.Error(err)
					stop()
				}
			}
		})
	}
	for wave := range waves {
		f.AddPods(fmt.Sprint("wave", wave), podsOfAWave, sample.CPU("1"), sample.Label("stream", "true"))
		// So that simulations and cycles take turns on any machine.
		f.Eventually("a simulation to see the wave begin", func() error {
			f.Must(ctx.Err())
			if seen := realPodsSeen.Load(); seen <= int64(wave*podsOfAWave) {
				return fmt.Errorf("the last saw %d pods", seen)
			}
			return nil
		})
	}

	onNode := map[string]int{}
	for _, pod := range f.AllBound("stream", waves*podsOfAWave) {
		onNode[pod.Spec.NodeName]++
	}
	t.Logf("%d simulations ran meanwhile", simulations.Load())
	for node, pods := range onNode {
		if node == "full" || pods > cpusOfANode {
			t.Errorf("node %s is overcommitted with %d pods", node, pods)
		}
	}
	if failures := r.failures.Load(); failures > 0 {
		t.Errorf("%d attempts failed, although there was room", failures)
	}
	bindings := 0
	for _, write := range r.proxy.Writes() {
		if write.Subresource == "binding" {
			bindings++
		} else if write.Resource != "events" {
			t.Errorf("an unexpected write: %s %s", write.Verb, write.Path)
		}
	}
	if bindings != waves*podsOfAWave {
		t.Errorf("%d Bindings for %d pods", bindings, waves*podsOfAWave)
	}
}

func freeCPUs(sim *simulate.Simulation) (free int) {
	for _, node := range sim.Nodes() {
		free += cpusOfANode - int(node.GetRequested().GetMilliCPU()/1000)
	}
	return free
}

// fillUp frees the full node, and checks that exactly as many pods fit as there are free CPUs.
func fillUp(f *fixture.Fixture, sim *simulate.Simulation, load *v1.Pod) error {
	if err := sim.RemovePod(f.Ctx, load); err != nil {
		return err
	}
	for free := freeCPUs(sim); free >= 0; free-- {
		_, refusal, err := sim.Place(f.Ctx, config.Name, imagined(f, sample.CPU("1")))
		if err != nil {
			return err
		}
		if refusal != nil && free > 0 {
			return fmt.Errorf("a pod was refused with %d CPUs free: %w", free, refusal)
		} else if refusal == nil && free == 0 {
			return errors.New("a pod was placed with no CPU free")
		}
	}
	return nil
}
