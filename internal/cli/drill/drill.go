// Package drill forecasts the loss or drain of a zone: which pods stop, and which of their replacements the schedulers would place.
// A trial simulates one outage with the pods in one order. Several trials show which results depend on that order.
package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Request says which zones to simulate the loss of, and what to report.
type Request struct {
	// An empty Zones means every zone.
	Zones []string
	// Namespace and Selector, if set, choose the workloads to report. All other workloads still compete for room.
	Namespace string
	Selector  labels.Selector
	// Apply, if set, is rolled out first.
	Apply *reader.Manifests
	// FailOn is the best verdict that fails, or "" for Degraded. What Baseline has too does not fail.
	FailOn   Verdict
	Baseline *Report
	// Mend asks for patches, and Details for the long form of the text.
	Mend, Details bool
	// Progress may be nil. It is called for every pod that is tried.
	Progress func(zone string, tried, toTry int)
}

// watcherName labels the chart's pod that runs the drill. It has one replica, and would always report itself.
const watcherName = "zone-drill"

var assumptions = []string{
	"The lost nodes stay, unreachable and tainted. Someone marks them out-of-service, so that StatefulSets replace their pods.",
	"No autoscaler adds nodes or replicas: what one would add, and how soon, cannot be known here.",
	"The control plane keeps running, and the replacement of a ready pod gets ready once it has a node. Quotas, and webhooks that have a pod, let every replacement in.",
	"The default scheduler runs with kube-scheduler's default profile.",
}

// Run simulates the loss of each zone in turn, on what c.ReadAll has read. It reads the webhooks and the workloads' owners itself.
func Run(ctx context.Context, c *reader.Cluster, s *setup.Setup, request Request) (*Report, error) {
	withZones := max(slices.IndexFunc(s.Profiles, func(p config.Profile) bool { return p.Zones != nil }), 0)
	w := &world{Cluster: c, Request: request, setup: s, now: time.Now(), labels: setup.ZoneLabels(&s.Profiles[withZones])}
	unread, err := c.ReadOwners(ctx)
	if err == nil && request.Mend {
		err = c.ReadPodAutoscalers(ctx)
	}
	if err := cmp.Or(err, c.ReadWebhooks(ctx), w.read()); err != nil {
		return nil, err
	}
	if len(unread) > 0 {
		w.notes.Insert("No quorum is known from these owners, which were not read: " + message.QuoteAll(unread) + ".")
	}
	if lease := reader.Leases.Stored(c, c.RecordNamespace, s.Scheduler.LeaderElection.ResourceName); lease != nil && (request.Apply != nil || request.Mend) {
		lapsed, err := c.Lapsed(ctx, s, lease, w.now, c.LeaderLease)
		if err != nil {
			return nil, err
		}
		w.schedulerRuns = lapsed == ""
	}
	if request.Apply != nil {
		if w, err = w.apply(ctx); err != nil {
			return nil, err
		}
	}
	report, err := w.forecast(ctx)
	if err != nil {
		return nil, err
	}
	closings, _ := c.Closings(ctx) // Without them, the nodes still show which zones are down.
	states := closings.Assess(w.nodes, w.labels, w.now)
	for _, zone := range report.Zones {
		zone.DownAlready = states.Down(zone.Zone)
	}
	if down := slices.DeleteFunc(closings.Zones(w.nodes, w.labels), func(zone string) bool { return !states.Down(zone) }); len(down) > 0 {
		report.Notes = append(report.Notes, "Zone "+message.QuoteAll(down)+" is down already, so each other zone is a second loss. kubectl zone workloads --damage shows the first.")
	}
	if report.decide(request.FailOn, request.Baseline); request.Mend {
		report.Mending, err = w.mend(ctx, report)
	}
	return report, err
}

func (w *world) forecast(ctx context.Context) (*Report, error) {
	lose, err := w.chooseZones()
	if err != nil {
		return nil, err
	}
	reported, err := w.chooseWorkloads()
	if err != nil {
		return nil, err
	}
	w.findNeeds()
	w.findDependencies()
	report := &Report{Config: w.setup.Source, Checked: len(reported), Missing: w.Gaps, Assumptions: assumptions, Unplaced: w.unplaced, details: w.Details}
	for _, zone := range lose {
		o := newOutage(w, zone)
		if err := o.simulate(ctx, o.tryOrders); err != nil {
			return nil, fmt.Errorf("cannot simulate the loss of zone %s: %w", message.Quote(zone), err)
		}
		report.Zones = append(report.Zones, o.judge(reported))
	}
	if !w.knowsReadiness && len(w.bound) > 0 {
		w.notes.Insert("No pod has a Ready condition, so each that has a node is taken to be ready.")
	}
	if w.Gap(reader.Leases.Resource()) != nil && !w.setup.Guessed {
		w.noteMissing(reader.Leases.Resource(), "no zone is known to be closed")
	}
	if len(w.zoneless) > 0 {
		w.notes.Insert("Some nodes have no label " + w.labels[0] + ". They are taken to outlast every zone.")
	}
	report.Notes = sets.List(w.notes)
	return report, nil
}

func (w *world) chooseZones() ([]string, error) {
	existing := w.labels.Existing(w.nodes)
	for _, zone := range w.Zones {
		if err := reader.CheckZone(zone, existing, w.labels); err != nil {
			return nil, err
		}
	}
	if len(existing) == 0 {
		return nil, errors.New("there is no zone to lose: no node has the label " + w.labels[0])
	} else if len(w.Zones) == 0 {
		return existing, nil
	}
	return scope.NewSet(w.Zones...).Values(), nil
}

// chooses reports whether the request asks about a workload.
func (w *world) chooses(each *workload) bool {
	return (w.Namespace == "" || w.Namespace == each.Namespace) && slices.ContainsFunc(each.pods(), func(pod *v1.Pod) bool {
		return (w.Selector == nil || w.Selector.Matches(labels.Set(pod.Labels))) && pod.Labels[setup.ConfigMapLabel] != watcherName
	})
}

// chooseWorkloads returns those to report. It keeps a mistyped namespace or label from passing as a drill that everything survives.
func (w *world) chooseWorkloads() (chosen []*workload, _ error) {
	selector := cmp.Or(w.Selector, labels.Everything())
	var idle []string
	for _, each := range w.workloads {
		switch {
		case !w.chooses(each):
		case len(each.ready) > 0:
			chosen = append(chosen, each)
		default:
			idle = append(idle, each.String())
		}
	}
	where := "in " + reader.Scope(w.Namespace)
	if !selector.Empty() {
		where += " with the labels " + message.Quote(selector.String())
	}
	switch {
	case len(idle) > 0 && len(chosen) == 0 && len(w.unplaced) == 0:
		return nil, fmt.Errorf("no workload %s has a ready pod, so there is none to lose: %s", where, message.QuoteAll(idle))
	case len(idle) > 0:
		w.notes.Insert("These have no ready pod even now, and are not judged: " + message.QuoteAll(idle) + ".")
	case len(chosen) == 0 && (w.Namespace != "" || !selector.Empty()):
		return nil, fmt.Errorf("no workload runs %s: check -n and -l", where)
	}
	return chosen, nil
}
