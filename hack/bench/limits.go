package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/realistic"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// bareBindings returns the rate at which the API server takes the mix's Bindings and their Events, with no scheduler running.
func (r *realisticRig) bareBindings(ctx context.Context, count int) (float64, error) {
	pods, _ := r.cluster.Pending(realistic.Mix, count)
	if err := r.loader.Create(ctx, asObjects(pods)); err != nil {
		return 0, err
	}
	sent := make(chan error, 1)
	_, elapsed, err := r.watchBindings(ctx, count, func() error {
		go func() {
			sent <- parallel(ctx, count, func(i int) error { return r.bind(ctx, pods[i], fmt.Sprint("node-", i%r.nodes)) })
		}()
		return nil
	})
	if err != nil {
		return 0, err
	}
	return float64(count-1) / elapsed.Seconds(), errors.Join(<-sent, r.remove(ctx, pods))
}

// bind sends what a scheduler sends for one pod.
func (r *rig) bind(ctx context.Context, pod *v1.Pod, node string) error {
	binding := &v1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: v1.ObjectReference{Kind: "Node", Name: node}}
	if err := r.Client.CoreV1().Pods(pod.Namespace).Bind(ctx, binding, metav1.CreateOptions{}); err != nil {
		return err
	}
	now := metav1.NowMicro()
	_, err := r.Client.EventsV1().Events(pod.Namespace).Create(ctx, &eventsv1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", pod.Name, now.UnixNano())}, EventTime: now,
		ReportingController: ours.name, ReportingInstance: ours.name + "-bench", Type: v1.EventTypeNormal, Action: "Binding", Reason: "Scheduled",
		Regarding: v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Note:      fmt.Sprintf("Successfully assigned %s/%s to %s", pod.Namespace, pod.Name, node),
	}, metav1.CreateOptions{})
	return err
}

// idleCost is a leader's CPU in milliseconds a second, with no pods and with pods that wait.
type idleCost struct{ Empty, Waiting, Attempts float64 }

func (r *rig) idle(ctx context.Context, p plan) (*idleCost, error) {
	s, err := r.standby(ctx, ours, "")
	if err != nil {
		return nil, err
	}
	defer s.Kill()
	// window returns the CPU used and the attempts made, from the moment that pods are all waiting.
	window := func(pods int) (cpu, attempts float64, _ error) {
		err := errors.Join(s.AwaitAtLeast(ctx, 1, "leader_election_master_status"), s.AwaitAtLeast(ctx, pods, "zone_scheduler_pods_waiting"))
		tried := func() (float64, error) {
			if pods == 0 {
				return 0, nil // The metric is not served before the first attempt.
			}
			m, err := s.Metrics(ctx)
			sum, sumErr := m.Sum("scheduler_schedule_attempts_total")
			return sum, cmp.Or(err, sumErr)
		}
		before, beforeErr := tried()
		start, quietErr := cpuWhenQuiet(ctx, s)
		time.Sleep(time.Duration(p.IdleSeconds) * time.Second)
		end, cpuErr := cpuSeconds(s.PID())
		after, afterErr := tried()
		return 1000 * (end - start) / float64(p.IdleSeconds), after - before, errors.Join(err, quietErr, cpuErr, beforeErr, afterErr)
	}
	var cost idleCost
	if err := r.release(ctx); err != nil {
		return nil, err
	}
	if cost.Empty, _, err = window(0); err != nil {
		return nil, err
	}
	waiters := scenario{ours: func(i int) sample.Option {
		if i%2 == 0 {
			return sample.Reads("topology.kubernetes.io/absent")
		}
		return sample.All(sample.Set(settings.PreferZones, "absent"), sample.Set(settings.FallbackAfter, "1h"))
	}}
	if err := r.createPods(ctx, p.Pods, func(i int) *v1.Pod { return waiters.pod(i, ours) }); err != nil {
		return nil, err
	}
	cost.Waiting, cost.Attempts, err = window(p.Pods)
	s.Kill()
	return &cost, errors.Join(err, r.clear(ctx, p.Pods))
}
