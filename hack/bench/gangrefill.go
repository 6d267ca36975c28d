package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// refillRow is how long freed nodes stay empty in a full cluster, behind gangs that come first and never fit. Its figures are from one run.
type refillRow struct {
	title string
	// shape keeps a gang from fitting, although each member suits every node.
	shape func(gang string) sample.Option
	// waits run from the deletion of a node's pod to the Binding of its next, in milliseconds.
	waits []float64
}

// maxEmptyNode bounds how long a freed node stays empty, in milliseconds. The first change has many gangs planned, each in its turn.
const maxEmptyNode = 1500

// refillMembers is one more than there are zones.
const refillMembers = 4

const refillClass = `{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: patient}, value: 100, preemptionPolicy: Never}`

func (r *rig) refills(ctx context.Context, opts options, into *gangResults) error {
	if err := r.Apply(ctx, namespace, []byte(refillClass)); err != nil {
		return err
	}
	for _, row := range []refillRow{
		{title: "too large for one node, by `pack-by`", shape: func(string) sample.Option { return sample.PackBy(v1.LabelHostname) }},
		{title: "one to a zone, by anti-affinity", shape: func(gang string) sample.Option {
			return sample.All(sample.Label("app", gang), sample.Shuns(sample.Zone, "app="+gang))
		}},
	} {
		if err := r.refill(ctx, opts, &row, fmt.Sprint(refillPart, "-", len(into.Refills))); err != nil {
			return fmt.Errorf("%s: %w", row.title, err)
		}
		into.Refills = append(into.Refills, row)
	}
	return nil
}

func loadName(node int) string { return fmt.Sprint("load-", node) }

// fillNodes gives each node that lacks it a pod which takes all its GPUs.
func (r *rig) fillNodes(ctx context.Context) error {
	return parallel(ctx, r.nodes, func(i int) error {
		_, err := r.Client.CoreV1().Pods(namespace).Create(ctx, sample.Pod(loadName(i), sample.OnNode(fmt.Sprint("node-", i)), wholeNode), metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			return nil
		}
		return err
	})
}

func (r *rig) refill(ctx context.Context, opts options, row *refillRow, profileName string) error {
	if err := errors.Join(r.fillNodes(ctx), r.setPodGroups(ctx, opts.Gangs, refillMembers, "")); err != nil {
		return err
	}
	s, err := r.start(ctx, ours, "--leader-elect=false")
	if err != nil {
		return err
	}
	defer s.Kill()
	members := opts.Gangs * refillMembers
	waiting := scenario{ours: func(i int) sample.Option {
		if i >= members {
			return wholeNode
		}
		gang := gangName(i / refillMembers)
		return sample.All(wholeNode, sample.SchedulingGroup(gang), sample.PriorityClass("patient"), row.shape(gang))
	}}
	if err := r.addWaitingPods(ctx, s, members+opts.RefillBacklog, waiting); err != nil {
		return err
	}
	saveProfile := startProfile(ctx, s, opts.profile, profileName)
	row.waits, err = r.freeNodes(ctx, opts.Refills)
	if err := errors.Join(err, saveProfile()); err != nil {
		return fmt.Errorf("%w\n%s", err, s.LogTail())
	}
	progress("%s gangs that are %s: a node stays empty for %.0f ms, %.0f at most", refillPart, row.title, median(row.waits), slices.Max(row.waits))
	s.Kill()
	return r.clear(ctx, members+opts.RefillBacklog)
}

// freeNodes empties ten nodes a second, and returns how long each then stays so.
func (r *rig) freeNodes(ctx context.Context, count int) (waits []float64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	pods := r.Client.CoreV1().Pods(namespace)
	now, err := pods.List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return nil, err
	}
	started := time.Now()
	freedAt := func(node int) time.Time { return started.Add(time.Duration(node) * time.Second / 10) }
	var freeing sync.WaitGroup
	errs := make([]error, count)
	for node := range count {
		freeing.Go(func() {
			time.Sleep(time.Until(freedAt(node)))
			errs[node] = pods.Delete(ctx, loadName(node), metav1.DeleteOptions{})
		})
	}
	bound := cache.NewListWatchFromClient(r.Client.CoreV1().RESTClient(), "pods", namespace, fields.OneTermNotEqualSelector("spec.nodeName", ""))
	_, err = watchtools.Until(ctx, now.ResourceVersion, bound, func(event watch.Event) (bool, error) {
		pod, ok := event.Object.(*v1.Pod)
		if !ok || event.Type != watch.Added {
			return false, nil
		}
		node, err := strconv.Atoi(strings.TrimPrefix(pod.Spec.NodeName, "node-"))
		waits = append(waits, 1000*time.Since(freedAt(node)).Seconds())
		return len(waits) == count, err
	})
	freeing.Wait()
	return waits, errors.Join(err, errors.Join(errs...))
}
