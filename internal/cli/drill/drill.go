// Package drill forecasts the loss or drain of a zone: which pods stop, and which of their replacements the schedulers would place.
// A trial simulates one outage with the pods in one order. Several trials show which results depend on that order.
package drill

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/assembly/offline"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Request says which zones to simulate the loss of, and what to report.
type Request struct {
	// An empty Zones means every zone.
	Zones []string
	// Namespace and Selector, if set, choose the workloads to report. All other workloads still compete for room.
	Namespace string
	Selector  labels.Selector
	// RecordNamespace has the Leases of groups and of closed zones.
	RecordNamespace string
	// Progress may be nil. It is called for every pod that is tried.
	Progress func(zone string, tried, toTry int)
}

func (r Request) shows(w *workload) bool {
	return len(w.pods) > 0 && (r.admits(w.Namespace, w.pods) || r.admits(w.Namespace, w.unready))
}

func (r Request) admits(namespace string, pods []*v1.Pod) bool {
	matches := func(pod *v1.Pod) bool { return r.Selector == nil || r.Selector.Matches(labels.Set(pod.Labels)) }
	return (r.Namespace == "" || r.Namespace == namespace) && slices.ContainsFunc(pods, matches)
}

// checkMatches keeps a mistyped namespace or label from passing as a drill that everything survives.
func (r Request) checkMatches(checked int, idle []string) error {
	where := "in " + cluster.Scope(r.Namespace)
	if r.Selector != nil && !r.Selector.Empty() {
		where += " with the labels " + message.Quote(r.Selector.String())
	} else if r.Namespace == "" && len(idle) == 0 {
		return nil
	}
	switch {
	case checked > 0:
		return nil
	case len(idle) > 0:
		return fmt.Errorf("no workload %s has a ready pod, so there is none to lose: %s", where, message.QuoteAll(idle))
	}
	return fmt.Errorf("no workload runs %s: check -n and -l", where)
}

// Run simulates the loss of each zone in turn, on a snapshot of the cluster.
func Run(ctx context.Context, snapshot *cluster.Snapshot, config *setup.Setup, request Request) (*Report, error) {
	w := &world{snapshot: snapshot, setup: config, recordNamespace: request.RecordNamespace, now: time.Now(), labels: zoneLabels(config)}
	if err := w.read(); err != nil {
		return nil, err
	}
	w.findBudgets()
	zones, err := w.choose(request.Zones)
	if err != nil {
		return nil, err
	}
	report := &Report{Config: config.Source, Missing: snapshot.Gaps, Assumptions: assumptions()}
	var idle []string
	for _, each := range w.workloads {
		if request.shows(each) {
			report.Checked++
		} else if request.admits(each.Namespace, each.unready) {
			idle = append(idle, each.String())
		}
	}
	if err := request.checkMatches(report.Checked, idle); err != nil {
		return nil, err
	}
	if len(idle) > 0 {
		w.caveats.Insert("These have no ready pod even now, and are not judged: " + message.QuoteAll(idle) + ".")
	}
	for _, zone := range zones {
		forecast, err := w.forecast(ctx, zone, request)
		if err != nil {
			return nil, fmt.Errorf("cannot simulate the loss of zone %s: %w", message.Quote(zone), err)
		}
		report.Zones = append(report.Zones, forecast)
	}
	report.Notes = w.notes()
	return report, nil
}

func (w *world) choose(named []string) (zones []string, _ error) {
	existing := w.labels.Existing(w.nodes)
	for _, zone := range named {
		if err := cluster.CheckZone(zone, existing, w.labels); err != nil {
			return nil, err
		}
		if !slices.Contains(zones, zone) {
			zones = append(zones, zone)
		}
	}
	switch {
	case len(zones) > 0:
		return zones, nil
	case len(existing) == 0:
		return nil, errors.New("there is no zone to lose: no node has the label " + w.labels[0])
	}
	return existing, nil
}

func (w *world) forecast(ctx context.Context, zone string, request Request) (forecast *Zone, _ error) {
	o := newOutage(w, zone)
	err := o.simulate(ctx, func(ctx context.Context, simulator *simulate.Simulator) error {
		results, err := o.play(ctx, simulator, request.Progress)
		if err == nil {
			forecast = o.judge(results, request)
		}
		return err
	})
	return forecast, err
}

// simulate runs steps with an in-memory scheduler that sees the cluster as the outage leaves it.
func (o *outage) simulate(ctx context.Context, steps func(context.Context, *simulate.Simulator) error) error {
	ctx, stop := context.WithCancel(klog.NewContext(ctx, klog.Logger{}))
	defer stop()
	simulator, err := offline.New(ctx, offline.Cluster{Objects: o.objects(), Config: o.profiles, RecordNamespace: o.recordNamespace}, clock.RealClock{})
	if err != nil {
		return err
	}
	return steps(ctx, simulator)
}

// play runs one trial for each order, and returns the results. report may be nil.
func (o *outage) play(ctx context.Context, simulator *simulate.Simulator, report func(zone string, tried, toTry int)) (results []*result, _ error) {
	orders, tried := o.orders(), 0
	progress := func() {
		if tried++; report != nil {
			// Preempted pods and retries can take the count past the estimated total.
			report(o.zone, tried, max(tried, len(orders)*len(o.pendingPods)))
		}
	}
	for _, order := range orders {
		err := simulator.Run(ctx, func(sim *simulate.Simulation) error {
			t := newTrial(o, simulate.NewBulk(sim), order, progress)
			results = append(results, t.result)
			return t.run(ctx)
		})
		if err != nil {
			return nil, err
		}
	}
	return results, nil
}
