package gangs

import (
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func ofJob(name string) sample.Option {
	return func(pod *v1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: name, UID: types.UID(name), Controller: new(true)}}
	}
}

func succeededAt(at time.Time) sample.Option {
	return func(pod *v1.Pod) {
		pod.Status.Phase = v1.PodSucceeded
		pod.Status.ContainerStatuses = []v1.ContainerStatus{{State: v1.ContainerState{Terminated: &v1.ContainerStateTerminated{FinishedAt: metav1.NewTime(at)}}}}
	}
}

// halfDone has a PodGroup of two, and a member that succeeded a minute after it was created. It returns that time.
func halfDone(d desk, job string) time.Time {
	d.watchPodGroups(custom, errNotServed).apply(`"spec": {"minMember": 2}`)
	finished := time.Now().Add(time.Minute)
	must(d.t, d.client.Tracker().Add(podNamed("done", sample.Gang("g"), ofJob(job), succeededAt(finished))))
	time.Sleep(time.Hour)
	return finished
}

func (d desk) addJob(name string, uid types.UID, created time.Time) {
	must(d.t, d.client.Tracker().Add(&batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: uid, CreationTimestamp: metav1.NewTime(created)}}))
}

func (d desk) jobReads() (reads int) {
	for _, action := range d.client.Actions() {
		if action.Matches("get", "jobs") {
			reads++
		}
	}
	return reads
}

func TestASucceededPodCountsForItsOwnRun(t *testing.T) {
	for name, test := range map[string]struct {
		// doneBy is the Job of the pod that has succeeded. The Job "next" has uid, and was created this long after it did.
		doneBy string
		uid    types.UID
		later  time.Duration
		want   phase
		reads  int
	}{
		"the same Job":            {"next", "next", -time.Minute, waiting, 0},
		"a Job of the same run":   {"first", "next", -time.Second, waiting, 1},
		"a later Job":             {"first", "next", time.Second, gathering, 1},
		"a Job that was replaced": {"first", "successor", -time.Second, gathering, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := newDesk(t)
				d.addJob("next", test.uid, halfDone(d, test.doneBy).Add(test.later))
				for range 3 {
					d.put(podNamed("a", sample.Gang("g"), ofJob("next"), createdAt(time.Now())))
					d.succeededChanged(named("g"))
					time.Sleep(time.Minute)
				}
				if d.expect(test.want, ""); d.jobReads() != test.reads {
					t.Errorf("the Job was read %d times", d.jobReads())
				}
				must(t, d.client.CoreV1().Pods("ns").Delete(t.Context(), "done", metav1.DeleteOptions{}))
				d.expect(gathering, "fewer schedulable pods")
			})
		})
	}
}

func TestAJobIsReadAgainAfterAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, failures := newDesk(t), 1
		d.client.PrependReactor("get", "jobs", func(clienttesting.Action) (bool, runtime.Object, error) {
			failures--
			return failures >= 0, nil, errInjected
		})
		d.addJob("next", "next", halfDone(d, "first").Add(-time.Second))
		d.put(podNamed("a", sample.Gang("g"), ofJob("next"), createdAt(time.Now())))
		d.expect(gathering, "")
		time.Sleep(time.Minute)
		d.expect(waiting, "")
	})
}

func TestAPodThatBothInformersHaveCountsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t)
		halfDone(d, "job")
		d.put(podNamed("done", sample.Gang("g"), ofJob("job"), sample.OnNode("n1")))
		d.put(podNamed("a", sample.Gang("g"), ofJob("job")))
		d.expect(waiting, "")
	})
}

func TestATrimmedPodTellsWhatCounts(t *testing.T) {
	for _, membership := range []sample.Option{sample.Gang("g"), sample.SchedulingGroup("g")} {
		pod := podNamed("done", membership, ofJob("job"), succeededAt(epoch), sample.Annotation("large", "value"))
		once, _ := trimSucceeded(pod)
		twice, _ := trimSucceeded(once)
		kept := once.(*v1.Pod)
		want, _ := podgroups.Of(pod)
		if got, _ := podgroups.Of(kept); got != want || !podgroups.FinishedAt(kept).Equal(epoch) || podgroups.JobOf(kept) == nil || kept.Status.Phase != v1.PodSucceeded {
			t.Errorf("it has lost something: %v", kept)
		}
		if len(kept.Annotations)+len(kept.Spec.Containers)+len(kept.Status.ContainerStatuses) > 0 || !reflect.DeepEqual(once, twice) {
			t.Errorf("it keeps too much, or changes when it is applied again: %v", twice)
		}
	}
}

func createdAt(at time.Time) sample.Option {
	return func(pod *v1.Pod) { pod.CreationTimestamp = metav1.NewTime(at) }
}
