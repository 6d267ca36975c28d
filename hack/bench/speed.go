package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/zone-scheduler/zone-scheduler/hack/bench/scaledown"
	"github.com/zone-scheduler/zone-scheduler/internal/controller/order"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// measurement is one scheduler placing one set of pods.
type measurement struct {
	PodsPerSecond, CPUMillisPerPod float64
	// BurstMillis is the scheduler's CPU a pod until the last Binding, and ServerBurstMillis that of the API server and etcd.
	BurstMillis, ServerBurstMillis float64
	// PodWritesPerPod counts the requests that the API server got for pods, other than their creation.
	PodWritesPerPod float64
	NodesUsed       int
	MostOnANode     int
	// ZoneSkew is the fullest zone's pods less the emptiest's, among zones that got any.
	ZoneSkew int
	// OpenFiles is the most that the scheduler had. Most are connections.
	OpenFiles int
}

// mendingTime is twice the wait after which the scheduler checks a workload's scale-down order.
// That check's CPU counts, and so would its patches.
const mendingTime = 2 * order.Steady

func measureSpeed(ctx context.Context, opts options, all *results) error {
	chosen := slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool { return !opts.runs(s.name) })
	if len(chosen) == 0 && !slices.ContainsFunc([]string{scalingPart, spreadScalingPart, idlePart}, opts.runs) {
		return nil
	}
	r, err := newBareRig(ctx, "")
	if err != nil {
		return err
	}
	defer r.Stop()
	if err := r.measureGrowth(ctx, opts, all, smallCluster(opts.plan)); err != nil {
		return err
	}
	if err := r.growTo(ctx, opts.Nodes); err != nil {
		return err
	}
	for _, s := range chosen {
		row, err := r.compare(ctx, s, opts)
		if err != nil {
			return err
		}
		all.Speed = append(all.Speed, row)
	}
	if opts.runs(idlePart) {
		if all.Idle, err = r.idle(ctx, opts.plan); err != nil {
			return err
		}
	}
	return r.measureGrowth(ctx, opts, all, fullCluster(opts.plan)...)
}

func (r *rig) compare(ctx context.Context, s scenario, opts options) (speedRow, error) {
	row := speedRow{Title: s.title, Target: s.target, otherWrites: s.otherWrites}
	for run := range opts.Runs {
		for _, who := range inTurn(run) {
			m, err := r.place(ctx, s, who, opts.Pods, opts.profile)
			if err != nil {
				return speedRow{}, fmt.Errorf("%s, %s: %w", s.name, who.name, err)
			}
			row.add(who, m)
		}
	}
	return row, nil
}

// place creates the pods while the scheduler stands by, so that the rate is the scheduler's and not that of their creation.
func (r *rig) place(ctx context.Context, s scenario, who contender, count int, profileDir string) (m measurement, err error) {
	owned, err := r.scaleOwner(ctx, count)
	if err == nil && s.prepare != nil {
		err = s.prepare(ctx, who)
	}
	if err != nil {
		return m, err
	}
	process, err := r.standby(ctx, who, s.config)
	if err != nil {
		return m, err
	}
	defer func() {
		process.Kill()
		err = errors.Join(err, r.clear(ctx, count))
	}()
	var saveProfile func() error
	m, pods, err := r.measure(ctx, process, burst{name: s.name, who: who, count: count, shares: s.shares, fromLease: s.fromLease,
		create: func() error {
			saveProfile = startProfile(ctx, process, profileDir, s.name+"-"+who.name)
			return r.createPods(ctx, count, func(i int) *v1.Pod { return s.pod(i, who, owned) })
		},
		release: func() error { return r.release(ctx) }})
	if err != nil {
		return m, err
	}
	if err = checkShares(pods); err == nil && s.check != nil {
		err = s.check(pods)
	}
	return m, errors.Join(err, saveProfile())
}

// burst is a set of pods that a scheduler gets all at once.
type burst struct {
	name  string
	who   contender
	count int
	// create makes the pods, of which the scheduler must place none until release.
	create, release func() error
	// shares and fromLease are as in a scenario.
	shares, fromLease bool
}

// measure also returns the bound pods.
func (r *rig) measure(ctx context.Context, process *localcluster.Scheduler, b burst) (m measurement, _ []*v1.Pod, _ error) {
	cpuBefore, err := cpuWhenQuiet(ctx, process)
	if err == nil {
		err = b.create()
	}
	if err != nil {
		return m, nil, err
	}
	writesBefore, err := r.podWrites(ctx)
	if err != nil {
		return m, nil, err
	}
	mostOpenFiles := watchOpenFiles(ctx, process)
	ownBurst, serverBurst := cpuMeter(process.PID()), cpuMeter(r.ServerPIDs()...)
	pods, elapsed, err := r.watchBindings(ctx, b.count, b.release)
	own, ownErr := ownBurst()
	server, serverErr := serverBurst()
	if err = errors.Join(err, ownErr, serverErr); err == nil && b.fromLease {
		elapsed, err = r.timeAsLeader(ctx)
	}
	files, filesErr := mostOpenFiles()
	if err != nil {
		return m, nil, fmt.Errorf("%w\n%s", err, process.LogTail())
	}
	if b.shares && b.who == ours {
		time.Sleep(mendingTime)
	}
	cpuAfter, cpuErr := cpuWhenQuiet(ctx, process)
	writesAfter, writesErr := r.podWrites(ctx)
	m, count := evenness(pods), float64(b.count)
	m.PodsPerSecond, m.CPUMillisPerPod = (count-1)/elapsed.Seconds(), 1000*(cpuAfter-cpuBefore)/count
	m.BurstMillis, m.ServerBurstMillis = 1000*own/count, 1000*server/count
	m.PodWritesPerPod, m.OpenFiles = (writesAfter-writesBefore)/count, files
	progress("%-16s %-18s %d nodes, %d pods: %.0f pods/s, %.2f ms a pod, on %d nodes; in the burst %.2f ms, and the server %.2f",
		b.name, b.who.name, r.nodes, b.count, m.PodsPerSecond, m.CPUMillisPerPod, m.NodesUsed, m.BurstMillis, m.ServerBurstMillis)
	if b.who == ours {
		err = checkAnnotations(pods)
	}
	return m, pods, errors.Join(err, cpuErr, writesErr, filesErr)
}

// smallPrefix begins the names of the pods that come and go beside the measured ones.
const smallPrefix = "small-"

// watchBindings calls start, and returns the bound pods but for small ones, and the time from the first to the last.
func (r *rig) watchBindings(ctx context.Context, count int, start func() error) ([]*v1.Pod, time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()
	// The API server drops a watch that falls behind.
	bound := cache.NewListWatchFromClient(r.Client.CoreV1().RESTClient(), "pods", metav1.NamespaceAll, fields.OneTermNotEqualSelector("spec.nodeName", ""))
	now, err := r.Client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return nil, 0, err
	}
	events, err := watchtools.NewRetryWatcherWithContext(ctx, now.ResourceVersion, bound)
	if err != nil {
		return nil, 0, err
	}
	defer events.Stop()
	if err := start(); err != nil {
		return nil, 0, err
	}
	var pods []*v1.Pod
	var first time.Time
	for len(pods) < count {
		event := <-events.ResultChan()
		pod, ok := event.Object.(*v1.Pod)
		if !ok {
			return nil, 0, fmt.Errorf("the watch ended with %d of %d pods bound", len(pods), count)
		}
		if event.Type != watch.Added || strings.HasPrefix(pod.Name, smallPrefix) {
			continue
		}
		if pods = append(pods, pod); len(pods) == 1 {
			first = time.Now()
		}
	}
	return pods, time.Since(first), nil
}

func (r *rig) podWrites(ctx context.Context) (float64, error) {
	m, err := r.Metrics(ctx)
	if err != nil {
		return 0, err
	}
	return m.SumAny("apiserver_request_total", []string{"subresource=binding", "subresource=eviction", "verb=PATCH", "verb=PUT"}, "resource=pods")
}

func zoneOfNode(name string) string {
	number, _ := strconv.Atoi(strings.TrimPrefix(name, "node-"))
	return zoneOf(number)
}

func checkAnnotations(pods []*v1.Pod) error {
	for _, pod := range pods {
		if got, want := pod.Annotations[sample.Zone], zoneOfNode(pod.Spec.NodeName); got != want {
			return fmt.Errorf("pod %s carries zone %q, but its node is in %q", pod.Name, got, want)
		}
	}
	return nil
}

func hasShares(pod *v1.Pod) bool { return pod.Annotations[settings.Spread.Key()] != "" }

// checkShares requires each workload with spread: even to be even, and to have a scale-down order.
func checkShares(pods []*v1.Pod) error {
	byOwner := map[string]scaledown.Counts{}
	for _, pod := range pods {
		if !hasShares(pod) {
			continue
		}
		if pod.Annotations[v1.PodDeletionCost] == "" {
			return fmt.Errorf("pod %s was bound without %s", pod.Name, v1.PodDeletionCost)
		}
		counts := byOwner[pod.OwnerReferences[0].Name]
		counts[slices.Index(zoneNames, zoneOfNode(pod.Spec.NodeName))]++
		byOwner[pod.OwnerReferences[0].Name] = counts
	}
	for owner, counts := range byOwner {
		if counts.Skewed() {
			return fmt.Errorf("the zones have %v pods of %s", counts, owner)
		}
	}
	return nil
}

func evenness(pods []*v1.Pod) measurement {
	perNode, perZone := map[string]int{}, map[string]int{}
	for _, pod := range pods {
		perNode[pod.Spec.NodeName]++
		perZone[zoneOfNode(pod.Spec.NodeName)]++
	}
	inZones := slices.Collect(maps.Values(perZone))
	return measurement{NodesUsed: len(perNode), MostOnANode: slices.Max(slices.Collect(maps.Values(perNode))), ZoneSkew: slices.Max(inZones) - slices.Min(inZones)}
}

func startProfile(ctx context.Context, process *localcluster.Scheduler, dir, name string) (save func() error) {
	if dir == "" {
		return func() error { return nil }
	}
	done := make(chan error, 1)
	go func() {
		profile, err := process.Get(ctx, "/debug/pprof/profile?seconds=8")
		done <- errors.Join(err, os.WriteFile(filepath.Join(dir, name+".pprof"), profile, 0o600))
	}()
	return func() error { return <-done }
}
