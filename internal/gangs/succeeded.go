package gangs

import (
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/worker"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
)

const gangIndex = "gang"

// watchSucceeded returns an informer for the members of one kind that have succeeded, which the scheduler's own drops.
func (c *Coordinator) watchSucceeded(native bool) (coreinformers.PodIndexInformer, error) {
	nameOf := func(pod *v1.Pod) (podgroups.Name, bool) {
		if pod == nil {
			return podgroups.Name{}, false
		}
		name, member := podgroups.Of(pod)
		return name, member && name.Native == native && pod.Status.Phase == v1.PodSucceeded
	}
	informer := coreinformers.NewTypedFilteredPodInformer(c.Handle.ClientSet(), metav1.NamespaceAll, 0,
		coreinformers.PodIndexers{gangIndex: func(pod *v1.Pod) ([]string, error) {
			if name, counts := nameOf(pod); counts {
				return []string{name.String()}, nil
			}
			return nil, nil
		}},
		func(options *metav1.ListOptions) { podgroups.SelectSucceeded(options, native) })
	worker.Observe(informer, func(before, after *v1.Pod) {
		for _, pod := range []*v1.Pod{before, after} {
			if name, counts := nameOf(pod); counts {
				c.succeededChanged(name)
			}
		}
	})
	return informer, informer.SetTransform(trimSucceeded)
}

func (c *Coordinator) succeededChanged(name podgroups.Name) { c.do(func() { c.recount(name) }) }

// trimSucceeded is an informer transform that keeps only what tells a pod's gang, its Job and when it finished.
func trimSucceeded(object any) (any, error) {
	pod, isPod := object.(*v1.Pod)
	if !isPod {
		return object, nil
	}
	kept := v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion}}
	if _, member := podgroups.Of(pod); member {
		kept.Labels, kept.OwnerReferences, kept.Spec.SchedulingGroup = map[string]string{podgroups.Label: pod.Labels[podgroups.Label]}, pod.OwnerReferences, pod.Spec.SchedulingGroup
		kept.Status.Phase, kept.Status.Conditions = pod.Status.Phase, []v1.PodCondition{{LastTransitionTime: metav1.NewTime(podgroups.FinishedAt(pod))}}
	}
	return &kept, nil
}

// lookUp is the machine's learn.
func (c *Coordinator) lookUp(g *gang) facts {
	s := c.sources[g.name.Native]
	group := s.get(g.name)
	known, lacking := facts{spec: group.spec, unusable: group.refusal}, group.spec.MinMember-g.placed()
	s.mu.Lock()
	informer := s.succeeded
	s.mu.Unlock()
	if informer == nil || lacking <= 0 || g.unplaced()+len(g.vacancies) == 0 {
		return known
	}
	succeeded, _ := informer.GetTypedIndexer().ByTypedIndex(gangIndex, g.name.String()) // Fails only for an unknown index.
	if len(succeeded) == 0 {
		return known
	}
	jobs := c.jobs.of(g)
	for _, pod := range succeeded {
		// The scheduler's informer may still have it as bound.
		if g.members[pod.UID] == nil && group.spec.OfThisRun(pod, jobs) {
			if known.finished++; known.finished == group.spec.MinMember {
				break
			}
		}
	}
	return known
}

// jobTimes knows when Jobs were created. It asks only where a gang has succeeded pods of another owner.
type jobTimes struct {
	ctx     context.Context
	client  kubernetes.Interface
	learned func(podgroups.Name)
	// created is by UID.
	created *utilcache.Expiring
}

func newJobTimes(ctx context.Context, client kubernetes.Interface, learned func(podgroups.Name)) *jobTimes {
	return &jobTimes{ctx: ctx, client: client, learned: learned, created: utilcache.NewExpiring()}
}

// of returns the Jobs of the members that have no node, or have left theirs.
func (j *jobTimes) of(g *gang) (jobs []podgroups.Job) {
	oldest := map[types.UID]*v1.Pod{}
	note := func(pod *v1.Pod) {
		if job := podgroups.JobOf(pod); job != nil && (oldest[job.UID] == nil || pod.CreationTimestamp.Before(&oldest[job.UID].CreationTimestamp)) {
			oldest[job.UID] = pod
		}
	}
	for _, mem := range g.members {
		if mem.status < released {
			note(mem.pod)
		}
	}
	for _, vacant := range g.vacancies {
		note(vacant.pod)
	}
	for uid, pod := range oldest {
		jobs = append(jobs, podgroups.Job{UID: uid, Created: sync.OnceValue(func() time.Time { return j.createdOf(g.name, pod) })})
	}
	return jobs
}

// createdOf answers with the pod's own time, which is no earlier, until the Job has been read, or if it cannot be.
func (j *jobTimes) createdOf(gang podgroups.Name, pod *v1.Pod) time.Time {
	const remembered, retryAfter = 24 * time.Hour, 10 * time.Second
	owner := podgroups.JobOf(pod)
	if created, known := j.created.Get(owner.UID); known {
		return created.(time.Time)
	}
	j.created.Set(owner.UID, pod.CreationTimestamp.Time, retryAfter)
	go func() {
		job, err := j.client.BatchV1().Jobs(pod.Namespace).Get(j.ctx, owner.Name, metav1.GetOptions{})
		switch {
		case err == nil && job.UID == owner.UID:
			j.created.Set(owner.UID, job.CreationTimestamp.Time, remembered)
			j.learned(gang)
		case err == nil || apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
			klog.FromContext(j.ctx).V(2).Info("The Job cannot be read, so its pod's age stands in for its own", "pod", klog.KObj(pod), "cause", err)
			j.created.Set(owner.UID, pod.CreationTimestamp.Time, remembered)
		case j.ctx.Err() == nil:
			time.AfterFunc(retryAfter, func() { j.learned(gang) })
		}
	}()
	return pod.CreationTimestamp.Time
}
