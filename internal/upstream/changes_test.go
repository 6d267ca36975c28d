package upstream_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/plugintest"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// listener takes RoomFreed for an event without a resource.
type listener func(fwk.ClusterEvent, string) func()

func (l listener) Changed(event fwk.ClusterEvent, node string) func() { return l(event, node) }
func (listener) Woken(map[string]*v1.Pod)                             {}
func (l listener) RoomFreed(node string)                              { l(fwk.ClusterEvent{}, node) }

// A gang that is planned at this call must find the room, and must come before the pods that are requeued.
func TestFreedRoomIsToldOnceTheCacheHasItAndBeforePodsAreRequeued(t *testing.T) {
	type observation struct {
		event              fwk.ClusterEvent
		node               string
		nodes, pods        int
		before, afterwards int
	}
	p, observations := newPatient(t), make(chan observation, 10)
	requeued := func() int { return len(slices.Concat(p.PodsInActiveQ(), p.PodsInBackoffQ())) }
	p.Tell(listener(func(event fwk.ClusterEvent, node string) func() {
		pods, _ := p.sched.Cache.PodCount()
		seen := observation{event: event, node: node, nodes: p.sched.Cache.NodeCount(), pods: pods, before: requeued()}
		return func() {
			seen.afterwards = requeued()
			observations <- seen
		}
	}))
	p.informers.Start(p.ctx.Done())
	must(t, p.sched.WaitForHandlersSync(p.ctx))
	p.add()
	p.fail(t, p.pop(t), names.NodeResourcesFit)
	want := func(err error, want observation) {
		t.Helper()
		must(t, err)
		select {
		case got := <-observations:
			if got != want {
				t.Fatalf("got %+v, want %+v", got, want)
			}
		case <-time.After(time.Minute):
			t.Fatalf("the queue was not told of %v", want.event)
		}
	}

	want(p.client.Tracker().Add(sample.Node("n", "a")), observation{fwk.ClusterEvent{Resource: fwk.Node, ActionType: fwk.Add}, "n", 1, 0, 0, 1})
	p.fail(t, p.pop(t), names.NodeResourcesFit)
	other := running("other", "n", "4", 0)
	want(p.client.Tracker().Add(other), observation{fwk.ClusterEvent{Resource: fwk.AssignedPod, ActionType: fwk.Add}, "n", 1, 1, 0, 0})
	want(p.client.CoreV1().Pods(other.Namespace).Delete(p.ctx, other.Name, metav1.DeleteOptions{}), observation{fwk.ClusterEvent{Resource: fwk.AssignedPod, ActionType: fwk.Delete}, "n", 1, 0, 0, 1})
}

// Upstream's own handlers run here, so this fails if one no longer hands the queue the object that it gave the cache.
func TestAChangeIsAwaitedUntilItIsTold(t *testing.T) {
	const delay = 100 * time.Millisecond
	edit := func(p *patient, change func(*v1.Node)) error {
		node := sample.Node("n", "a")
		change(node)
		_, err := p.client.CoreV1().Nodes().Update(p.ctx, node, metav1.UpdateOptions{})
		return err
	}
	resize := func(p *patient, cpu string) error {
		_, err := p.client.CoreV1().Pods(plugintest.Namespace).Update(p.ctx, running("other", "n", cpu, 0), metav1.UpdateOptions{})
		return err
	}
	remove := func(p *patient, name string) error {
		return p.client.CoreV1().Pods(plugintest.Namespace).Delete(p.ctx, name, metav1.DeleteOptions{})
	}
	assumedOn := func(node string) *v1.Pod {
		return plugintest.Admitted(sample.Pod("assumed", sample.Scheduler(v1.DefaultSchedulerName), sample.OnNode(node)))
	}
	for name, c := range map[string]struct {
		change func(*patient) error
		want   time.Duration
	}{
		"a node comes":        {func(p *patient) error { return p.client.Tracker().Add(sample.Node("new", "a")) }, delay},
		"a node is labelled":  {func(p *patient) error { return edit(p, func(n *v1.Node) { n.Labels[sample.Rack] = "r1" }) }, delay},
		"a node is as it was": {func(p *patient) error { return edit(p, func(*v1.Node) {}) }, 0},
		"a pod shrinks":       {func(p *patient) error { return resize(p, "1") }, delay},
		"a pod is as it was":  {func(p *patient) error { return resize(p, "4") }, delay},
		"a pod goes":          {func(p *patient) error { return remove(p, "other") }, delay},
		"an assumed pod goes": {func(p *patient) error { return remove(p, "assumed") }, delay},
		"a Binding fails": {func(p *patient) error {
			go func() { _ = p.sched.Cache.ForgetPod(klog.Logger{}, assumedOn("n")) }()
			return nil
		}, delay},
		"a change is not told": {func(p *patient) error { p.sched.Cache.AddNode(klog.Logger{}, sample.Node("new", "a")); return nil }, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := newPatient(t)
				p.Tell(listener(func(fwk.ClusterEvent, string) func() {
					time.Sleep(delay)
					return func() {}
				}))
				must(t, p.client.Tracker().Add(sample.Node("n", "a")))
				must(t, p.client.Tracker().Add(running("other", "n", "4", 0)))
				must(t, p.client.Tracker().Add(assumedOn("")))
				p.informers.Start(p.ctx.Done())
				time.Sleep(time.Minute)
				must(t, p.sched.Cache.AssumePod(klog.Logger{}, assumedOn("n")))

				must(t, c.change(p))
				synctest.Wait()
				began := time.Now()
				p.AwaitTold()
				if p.AwaitTold(); time.Since(began) != c.want {
					t.Errorf("it waited %v, want %v", time.Since(began), c.want)
				}
			})
		})
	}
}
