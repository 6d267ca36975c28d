package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

const maxBacklogRatio = 0.25

// backlogRow is one scheduler behind one kind of backlog. Its figures are in milliseconds, one for each run.
type backlogRow struct {
	title string
	who   contender
	shape sample.Option
	// waits are the mean of the small pods, and refills how long a node that came free stayed so.
	waits, refills []float64
}

func measureBacklog(ctx context.Context, opts options, all *results) error {
	if !opts.runs(backlogPart) {
		return nil
	}
	for _, row := range []backlogRow{
		{title: "stock", who: stock, shape: sample.All()},
		{title: "ours", who: ours, shape: sample.All()},
		{title: "ours, with prefer-zones", who: ours, shape: sample.Set(settings.PreferZones, "c,b,a")},
	} {
		if err := row.measure(ctx, opts.plan); err != nil {
			return fmt.Errorf("backlog, %s: %w", row.title, err)
		}
		all.Backlog = append(all.Backlog, row)
	}
	return nil
}

func (row *backlogRow) measure(ctx context.Context, p plan) error {
	r, err := newBareRig(ctx, "")
	if err != nil {
		return err
	}
	defer r.Stop()
	err = errors.Join(r.growTo(ctx, p.BacklogNodes),
		r.createPods(ctx, p.BacklogNodes, func(i int) *v1.Pod {
			return sample.Pod(fmt.Sprint("load-", i), sample.OnNode(fmt.Sprint("node-", i)), sample.CPU("31"))
		}),
		r.createPods(ctx, p.BacklogPods, func(i int) *v1.Pod {
			return sample.Pod(fmt.Sprint("pod-", i), sample.Scheduler(row.who.name), sample.CPU("31"), row.shape)
		}))
	if err != nil {
		return err
	}
	s, err := r.standby(ctx, row.who, "")
	if err != nil {
		return err
	}
	defer s.Kill()
	err = errors.Join(r.release(ctx), s.AwaitAtLeast(ctx, p.BacklogPods, "scheduler_pending_pods", "queue=unschedulable"))
	for run := 0; run < p.Runs && err == nil; run++ {
		var wait, refill time.Duration
		if wait, err = r.passSmallPods(ctx, row.who, run, p.SmallPods); err != nil {
			break
		}
		refill, err = r.timeToBind(ctx, fields.OneTermEqualSelector("spec.nodeName", fmt.Sprint("node-", run)), func() error {
			return r.Client.CoreV1().Pods(namespace).Delete(ctx, fmt.Sprint("load-", run), metav1.DeleteOptions{})
		})
		row.waits, row.refills = append(row.waits, 1000*wait.Seconds()), append(row.refills, 1000*refill.Seconds())
		progress("backlog      %-24s a small pod waits %s, and a freed node %s", row.title, wait.Round(time.Millisecond), refill.Round(time.Millisecond))
	}
	return err
}

// passSmallPods creates one each second, deletes each once it is bound, and returns their mean wait.
func (r *rig) passSmallPods(ctx context.Context, who contender, run, count int) (mean time.Duration, _ error) {
	waits := make([]time.Duration, count)
	err := parallel(ctx, count, func(i int) (err error) {
		time.Sleep(time.Duration(i) * time.Second)
		waits[i], err = r.passPod(ctx, sample.Pod(fmt.Sprint(smallPrefix, run, "-", i), sample.Scheduler(who.name), sample.CPU("100m")))
		return err
	})
	for _, wait := range waits {
		mean += wait / time.Duration(count)
	}
	return mean, err
}

// passPod creates a pod, deletes it once it is bound, and returns its wait.
func (r *rig) passPod(ctx context.Context, pod *v1.Pod) (time.Duration, error) {
	pods := r.Client.CoreV1().Pods(namespace)
	bound := fields.AndSelectors(fields.OneTermEqualSelector("metadata.name", pod.Name), fields.OneTermNotEqualSelector("spec.nodeName", ""))
	wait, err := r.timeToBind(ctx, bound, func() error {
		_, err := pods.Create(ctx, pod, metav1.CreateOptions{})
		return err
	})
	return wait, errors.Join(err, pods.Delete(ctx, pod.Name, metav1.DeleteOptions{}))
}

// timeToBind calls start, and returns how long it then takes until one more pod matches bound.
func (r *rig) timeToBind(ctx context.Context, bound fields.Selector, start func() error) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	now, err := r.Client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return 0, err
	}
	started := time.Now()
	if err := start(); err != nil {
		return 0, err
	}
	_, err = watchtools.Until(ctx, now.ResourceVersion, cache.NewListWatchFromClient(r.Client.CoreV1().RESTClient(), "pods", namespace, bound),
		func(event watch.Event) (bool, error) { return event.Type == watch.Added, nil })
	return time.Since(started), err
}
