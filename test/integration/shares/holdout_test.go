package shares_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

const (
	replaced = "zone_scheduler_gated_pods_replaced_total"
	// holdOut is short, so that the tests can wait for its end.
	holdOut = 3 * time.Second
)

var (
	holdsOut  = sample.All(gated, fallbackAfter(holdOut.String()))
	spotNodes = []string{"a-spot", "b-spot", "c-spot"}
)

// addHoldOut creates a workload of one gated pod that holds out for spot. The test plays its scheduler.
func (c *cluster) addHoldOut(kind fixture.Kind, app string, options ...sample.Option) *v1.Pod {
	c.T.Helper()
	c.AddWorkload(kind, app, 1, holdsOut, byNobody, split("on-demand=1,spot=3"), sample.All(options...))
	return &c.allResolved(app, 1)[0]
}

func (c *cluster) patchStatus(pod *v1.Pod, status string) {
	c.T.Helper()
	_, err := c.Pods().Patch(c.Ctx, pod.Name, types.StrategicMergePatchType, fmt.Appendf(nil, `{"status":%s}`, status), metav1.PatchOptions{}, "status")
	c.Must(err)
}

// reject reports that the pod fits nowhere, and returns a moment just before.
func (c *cluster) reject(pod *v1.Pod) time.Time {
	c.T.Helper()
	now := time.Now()
	c.patchStatus(pod, `{"conditions":[{"type":"PodScheduled","status":"False","reason":"Unschedulable","message":"no room"}]}`)
	return now
}

func (c *cluster) nominate(pod *v1.Pod, node string) {
	c.T.Helper()
	c.patchStatus(pod, fmt.Sprintf(`{"nominatedNodeName":%q}`, node))
}

// editRecord changes what the gate has written on a pod, so that a test need not wait for time to pass.
func (c *cluster) editRecord(pod *v1.Pod, edit func(*shares.Record)) {
	c.T.Helper()
	record, found := shares.RecordOf(pod)
	if !found {
		c.T.Fatalf("%s has no record: %v", pod.Name, pod.Annotations)
	}
	edit(&record)
	c.EditPod(pod.Name, sample.Annotation(settings.Home, record.String()))
}

func (c *cluster) exists(pod *v1.Pod) bool {
	c.T.Helper()
	now, err := c.Pods().Get(c.Ctx, pod.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false
	}
	c.Must(err)
	return now.UID == pod.UID && now.DeletionTimestamp == nil
}

// awaitDeleted fails if the pod goes before it has been unschedulable for its hold-out.
func (c *cluster) awaitDeleted(pod *v1.Pod, rejected time.Time) {
	c.T.Helper()
	c.Eventually(pod.Name+" to be deleted", func() error {
		if c.exists(pod) {
			return errors.New("it is still there")
		}
		return nil
	})
	if waited := time.Since(rejected); waited < holdOut {
		c.T.Errorf("%s was deleted after only %v", pod.Name, waited)
	}
}

// awaitHoldOuts returns when every hold-out that has begun is over: a later one has ended with its pod's deletion.
func (c *cluster) awaitHoldOuts() {
	c.T.Helper()
	later := c.inNewNamespace(c.T)
	pod := later.addHoldOut(fixture.ReplicaSet, "canary", fallbackAfter((holdOut + time.Second).String()))
	later.awaitDeleted(pod, later.reject(pod))
}

func TestPodsHoldOutForSpotAndThenRunOnDemand(t *testing.T) {
	c := newCluster(t, nodesIn("a", "b", "c")...)
	c.Fill(spotNodes...)
	c.start().StartStockScheduler("--leader-elect=false")
	all := cases{}
	for name, scheduler := range map[string]sample.Option{"kube-scheduler": byStock, "zone-scheduler": sample.All()} {
		all[name] = func(c *cluster) {
			history := c.record()
			c.AddWorkload(fixture.Deployment, "web", 4, scheduler, holdsOut, split("on-demand=1,spot=3"), small)
			c.wantCapacity(c.running("web", 4), counts{onDemand: 4})
			// For a while, new pods do not hold out either.
			c.wantCapacity(c.scale(fixture.Deployment, "web", 8), counts{onDemand: 8})
			gone := slices.DeleteFunc(history("web"), func(pod change) bool { return !pod.gone })
			equal(c.T, "pods deleted", len(gone), 3)
			for _, pod := range gone {
				equal(c.T, "nodes admitted while it held out", c.admitted(pod.Pod), spotNodes)
				equal(c.T, "the node of a deleted pod", pod.Spec.NodeName, "")
				c.AwaitEvent(pod.Name, "HoldOutEnded", holdOut.String())
			}
			equal(c.T, "deletes", c.writes()[deletes], 3)
		}
	}
	c.together(all)
	c.Scheduler.AwaitMetric(6, replaced, "result=success")
}

func TestWhichPodsOutliveTheirHoldOut(t *testing.T) {
	stays := func(c *cluster, pod *v1.Pod) {
		c.T.Helper()
		c.awaitHoldOuts()
		equal(c.T, "the pod exists", c.exists(pod), true)
		equal(c.T, "deletes", c.writes()[deletes], 0)
	}
	// A pod is nominated before it is rejected, so that a slow test cannot miss the deadline.
	threeZones(t).together(cases{
		"one that its scheduler has not tried yet": func(c *cluster) {
			pod := c.addHoldOut(fixture.ReplicaSet, "web")
			stays(c, pod)
			c.awaitDeleted(pod, c.reject(pod))
		},
		"one that is nominated": func(c *cluster) {
			pod := c.addHoldOut(fixture.ReplicaSet, "web")
			c.nominate(pod, "a-spot")
			rejected := c.reject(pod)
			stays(c, pod)
			c.nominate(pod, "")
			c.awaitDeleted(pod, rejected)
		},
		"one that has a node": func(c *cluster) {
			pod := c.addHoldOut(fixture.ReplicaSet, "web")
			c.nominate(pod, "a-spot")
			c.reject(pod)
			c.Bind(pod.Name, "a-spot")
			stays(c, pod)
		},
		"one that holds out for ever": func(c *cluster) {
			pod := c.addHoldOut(fixture.ReplicaSet, "web", never)
			c.reject(pod)
			stays(c, pod)
		},
		"one whose hold-out is long, until that is shortened": func(c *cluster) {
			pod := c.addHoldOut(fixture.ReplicaSet, "web", fallbackAfter("1h"))
			rejected := c.reject(pod)
			stays(c, pod)
			c.EditPod(pod.Name, fallbackAfter(holdOut.String()))
			c.awaitDeleted(pod, rejected)
		},
		"a StatefulSet's": func(c *cluster) {
			pod := c.addHoldOut(fixture.StatefulSet, "db")
			c.reject(pod)
			stays(c, pod)
		},
		"a replacement": func(c *cluster) {
			first := c.addHoldOut(fixture.ReplicaSet, "web")
			c.awaitDeleted(first, c.reject(first))
			second := &c.allResolved("web", 1)[0]
			equal(c.T, "nodes admitted", c.admitted(second), allNodes)
			c.reject(second)
			c.awaitHoldOuts()
			equal(c.T, "the pod exists", c.exists(second), true)
			equal(c.T, "deletes", c.writes()[deletes], 1)
		},
	})
}

func TestAPodThatFindsANodeWhileOurDeleteIsOnItsWayStays(t *testing.T) {
	t.Parallel()
	bind := func(c *cluster, pod *v1.Pod, node string) { c.Bind(pod.Name, node) }
	for name, place := range map[string]func(*cluster, *v1.Pod, string){"bound": bind, "nominated": (*cluster).nominate} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := threeZones(t)
			first, release := c.holdBack(deletes)
			pod := c.addHoldOut(fixture.ReplicaSet, "web")
			c.reject(pod)
			equal(t, "the pod to delete", first(), pod.Name)
			place(c, pod, "a-spot")
			release()
			c.awaitHoldOuts()
			equal(t, "the pod exists", c.exists(pod), true)
			c.Scheduler.AwaitMetric(1, replaced, "result=success") // That of awaitHoldOuts.

			// Nothing was replaced, so the next pod holds out as usual.
			c.Scale(fixture.ReplicaSet, "web", 3)
			for _, pod := range c.allResolved("web", 3) {
				equal(t, "number of nodes admitted", len(c.admitted(&pod)), 3)
			}
		})
	}
}

func TestFaultARefusedDeleteBacksOff(t *testing.T) {
	c := threeZones(t)
	checkBackoff := c.refuse(deletes)
	pod := c.addHoldOut(fixture.ReplicaSet, "web")
	rejected := c.reject(pod)
	checkBackoff()
	c.awaitDeleted(pod, rejected)
	c.Scheduler.AwaitMetric(1, replaced, "result=success")
	c.Scheduler.AwaitMetric(float64(c.writes()[deletes]-1), replaced, "result=error")
	equal(t, "nodes admitted for its replacement", c.admitted(&c.allResolved("web", 1)[0]), allNodes)
}

func TestAHoldOutSurvivesARestart(t *testing.T) {
	c := threeZones(t)
	ends, late := c.addHoldOut(fixture.ReplicaSet, "ends"), c.addHoldOut(fixture.ReplicaSet, "late", fallbackAfter("1h"))
	c.Scheduler.Kill()
	// Its scheduler first tries it two hours after the gate went. The pod does not tell a new leader when that was.
	c.editRecord(late, func(record *shares.Record) { record.Lifted = record.Lifted.Add(-2 * time.Hour) })
	c.reject(late)
	rejected := c.reject(ends)
	c.start().awaitDeleted(ends, rejected)
	equal(t, "nodes admitted for its replacement", c.admitted(&c.allResolved("ends", 1)[0]), allNodes)
	equal(t, "the pod that was tried late exists", c.exists(late), true)
	equal(t, "deletes", c.writes()[deletes], 1)
	c.EditPod(late.Name, fallbackAfter(holdOut.String()))
	c.awaitDeleted(late, rejected)

	// So does the while in which that workload's pods require no share.
	c.start().Scale(fixture.ReplicaSet, "ends", 3)
	for _, pod := range c.allResolved("ends", 3) {
		equal(t, "nodes admitted for a later pod", c.admitted(&pod), allNodes)
	}
}

// A backoff is not waited out. Its end is put in the past, on the pods from which the next leader learns of it.
func TestEachBackoffIsTwiceTheLast(t *testing.T) {
	c := threeZones(t)
	holder := c.addHoldOut(fixture.ReplicaSet, "web")
	for round, length := range []time.Duration{time.Minute, 2 * time.Minute, 4 * time.Minute} {
		if round > 0 {
			c.Scheduler.Kill()
			for _, pod := range c.live("web") {
				c.editRecord(&pod, func(record *shares.Record) { record.Backoff.Until = record.Backoff.Until.Add(-length) })
			}
			c.start().Scale(fixture.ReplicaSet, "web", round+1)
			holders := only(c.allResolved("web", round+1), func(pod *v1.Pod) bool { return len(c.admitted(pod)) < len(allNodes) })
			if len(holders) != 1 {
				t.Fatalf("after respite %d, %d pods require a share, want the new one", round, len(holders))
			}
			holder = &holders[0]
		}
		rejected := c.reject(holder)
		c.awaitDeleted(holder, rejected)
		var until time.Time
		for _, pod := range c.allResolved("web", round+1) {
			equal(t, "nodes admitted in a respite", c.admitted(&pod), allNodes)
			if record, _ := shares.RecordOf(&pod); record.Backoff.Round == round {
				until = record.Backoff.Until
			}
		}
		if began := until.Add(-length); began.Before(rejected) || began.After(time.Now()) {
			t.Fatalf("respite %d ends %v after its pod was rejected, want the hold-out and %v", round+1, until.Sub(rejected), length)
		}
	}
}

func TestWithoutReplaceGatedPodsAHoldOutIsOnlyPreferred(t *testing.T) {
	c := threeZones(t)
	earlier := c.addHoldOut(fixture.ReplicaSet, "earlier")
	c.start(c.Args(settings.ZonePlacementPlugin, "{replaceGatedPods: false}"))
	pod := c.addHoldOut(fixture.ReplicaSet, "web", fallbackAfter("1s"))
	equal(t, "nodes admitted", c.admitted(pod), allNodes)
	equal(t, "nodes favoured", c.favoured(pod), spotNodes)
	equal(t, "nodes admitted with never", c.admitted(c.addHoldOut(fixture.ReplicaSet, "strict", never)), spotNodes)
	c.reject(earlier)
	c.reject(pod)
	// Each takes about as long as the hold-out.
	c.awaitMender()
	c.awaitMender()
	equal(t, "deletes", c.writes()[deletes], 0)
}
