package rebalance

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func (m *model) wantReleased(want int) {
	m.t.Helper()
	if got := m.count(cluster.Released); got != want {
		m.t.Fatalf("%d pods are released, want %d; the steps were %v", got, want, m.steps)
	}
}

func TestARefusedEvacuationBacksOff(t *testing.T) {
	m := newModel(t, 0, 1)
	m.refusing = true
	m.setClosed(true)
	m.live(3*evacuationBackoff, time.Second)
	if got := m.steps[taken{evacuation, stepRelease}]; got != 3 {
		t.Errorf("it was released %d times, want 3", got)
	}
}

func TestAnOlderPodThatTurnsReadyIsNoReplacement(t *testing.T) {
	m := newModel(t, 0, 1)
	m.set.Spec.Replicas = new(int32(2))
	m.reconcile()
	m.advance("c1")
	m.setClosed(true)
	m.live(5*time.Second, time.Second)
	m.wantReleased(1)

	m.advance("c1") // The older pod is ready, and the replacement is bound.
	m.live(5*time.Second, time.Second)
	m.wantReleased(1)

	t.Log("Nor does an older pod that fails hold up the move.")
	m.advance("c1")
	m.fail(m.sorted()[1])
	m.send = func(_ context.Context, eviction *policyv1.Eviction) error {
		delete(m.pods, eviction.Name)
		return nil
	}
	m.live(5*time.Second, time.Second)
	m.wantReleased(0)
}

func TestAFailoverGoesOnWhileItsNodeIsLost(t *testing.T) {
	for name, happen := range map[string]func(*model){
		"the leader hands over": func(m *model) { m.stop(m.ctx) },
		"the zone is no longer down": func(m *model) {
			_, err := m.Client.CoreV1().Nodes().Create(m.ctx, sample.Node("a2", "a"), metav1.CreateOptions{})
			m.await(err, func(states zones.States) bool { return !states.Down("a") })
			m.live(2*arrivalTime, time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newModel(t, 0, 3)
			m.setLost(true)
			m.live(2*time.Second, time.Second)
			m.wantReleased(3)
			happen(m)
			m.wantReleased(3)
		})
	}
}

func TestOneWorkloadsEvictionsDoNotHoldUpAPass(t *testing.T) {
	m := newModel(t, 0, 5)
	m.setLost(true)
	m.live(2*time.Second, time.Second)
	m.advance("c1")
	m.advance("c1")
	m.send = func(ctx context.Context, eviction *policyv1.Eviction) error {
		m.clock.Step(longestSettling)
		return m.applyEviction(ctx, eviction)
	}
	m.sync()
	for m.count(cluster.Released) == 5 && m.clock.Since(m.start) < time.Minute {
		m.run(time.Second)
	}
	m.wantReleased(4)
	m.live(10*time.Second, time.Second)
	m.wantReleased(0)
}

func TestWorkloadsDoNotWaitForEachOthersEvictions(t *testing.T) {
	replaced := func(name string) []runtime.Object {
		objects := replicaSet(name, "c1", 2)
		old := objects[1].(*v1.Pod).DeepCopy()
		old.Name, old.UID, old.OwnerReferences[0].Controller = old.Name+"-old", old.UID+"-old", nil
		old.Labels[settings.Released], old.Annotations[settings.Released] = "hash", `{"cause":"failover","replicas":2,"needed":2}`
		return append(objects, old)
	}
	r := newRig(t, "", replaced("test/one"), replaced("test/two"))
	meet, met := make(chan struct{}), atomic.Bool{}
	r.send = func(ctx context.Context, _ *policyv1.Eviction) error {
		select {
		case meet <- struct{}{}:
		case <-meet:
			met.Store(true)
		case <-ctx.Done():
		}
		return nil
	}
	if r.run(time.Second); !met.Load() {
		t.Error("the two evictions were not under way at once")
	}
}

func TestAPodThatAServiceSelectsByItsHashIsNotReleased(t *testing.T) {
	for hash, want := range map[string]int{"hash": 0, "another": 1} {
		m := newModel(t, 0, 1)
		service := &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "test", Name: "web"}, Spec: v1.ServiceSpec{Selector: map[string]string{appsv1.DefaultDeploymentUniqueLabelKey: hash}}}
		if err := m.Informers.Core().V1().Services().Informer().GetStore().Add(service); err != nil {
			t.Fatal(err)
		}
		m.live(10*time.Second, time.Second)
		m.setClosed(true)
		m.live(10*time.Second, time.Second)
		m.wantReleased(want)
	}
}

func TestAForgedRecordIsTakenBackAndItsTextDropped(t *testing.T) {
	for _, record := range []string{`{`, `{"cause":"any text"}`, `{"cause":"home","trip":{"home":"any text","atHome":-1}}`} {
		m := newModel(t, 0, 1)
		m.live(5*time.Second, time.Second)
		pod := m.sorted()[0].DeepCopy()
		pod.Annotations[settings.Released] = record
		m.store(pod)
		if m.live(time.Second, time.Second); releaseOf(pod) != (release{}) {
			t.Errorf("%s is read as %+v", record, releaseOf(pod))
		}
		if m.live(time.Second, time.Second); m.steps[taken{"", stepTakeBack}] != 1 {
			t.Errorf("with %s, the steps were %v", record, m.steps)
		}
	}
}
