package adopt

import (
	"context"
	"fmt"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// adopter changes live workloads. Its client is dynamic, so that fields of a newer Kubernetes survive.
type adopter struct {
	Request
	cluster *reader.Cluster
	client  dynamic.Interface
	report  *Report
	hooks   webhooks
	// mentioned is what a sweep has reported that it cannot change.
	mentioned sets.Set[cluster.Ref]
}

// Live adopts workloads, or undoes that. Nothing is written unless every change is allowed, by check and then by the
// API server in a dry run. Whatever the error, a report that is not nil says what became of each workload.
func Live(ctx context.Context, c *reader.Cluster, client dynamic.Interface, request Request) (*Report, error) {
	if err := request.checkProfile(); err != nil {
		return nil, err
	}
	a := &adopter{Request: request, cluster: c, client: client, mentioned: sets.New[cluster.Ref](),
		report: &Report{Undo: request.Undo, DryRun: request.DryRun, Config: request.Setup.Source, Workloads: []*Workload{}}}
	steps := []func(context.Context) error{a.planNamed, a.findRestarts}
	if a.sweeps() {
		steps = []func(context.Context) error{a.readWebhooks, a.planSweep, a.findRestarts, a.mentionTheRest}
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	err := a.carryOut(ctx)
	a.report.Notes = c.Notes
	return a.report, err
}

func (a *adopter) carryOut(ctx context.Context) error {
	if refused := len(a.report.with(Refused)); refused > 0 {
		return fmt.Errorf("%w %s, so nothing was changed", reader.ErrRefused, output.Count(refused, "workload"))
	}
	if err := a.checkScheduler(ctx); err != nil {
		return err
	}
	for _, w := range a.report.with(Planned) {
		if err := a.write(ctx, w, true); err != nil {
			return fmt.Errorf("%w\nNothing was changed", err)
		}
	}
	planned := a.report.with(Planned)
	for i := 0; i < len(planned) && !a.DryRun; i++ {
		if err := a.write(ctx, planned[i], false); err != nil {
			return fmt.Errorf("%w\n%d of %s were changed before that. The same command again does the rest", err, i, output.Count(len(planned), "workload"))
		}
	}
	return nil
}

// checkScheduler sees that a scheduler would take the pods. An undo needs none.
func (a *adopter) checkScheduler(ctx context.Context) error {
	if err := a.noteEmptyZones(ctx); err != nil || a.Undo || a.Force {
		return err
	}
	name := "leader Lease " + a.cluster.RecordNamespace + "/" + a.Setup.Scheduler.LeaderElection.ResourceName
	// adopt reads no records, so it must not need the right to list Leases.
	get := func(ctx context.Context, s *setup.Setup) (*coordinationv1.Lease, error) {
		lease, err := a.cluster.Client.CoordinationV1().Leases(a.cluster.RecordNamespace).Get(ctx, s.Scheduler.LeaderElection.ResourceName, metav1.GetOptions{})
		return lease, reader.Denied(err, "get the "+name+", which tells whether the scheduler runs (--force does without)")
	}
	var why string
	lease, err := get(ctx, a.Setup)
	if apierrors.IsNotFound(err) {
		why = "there is no " + name + " (if it is elsewhere, pass --scheduler-namespace or --config)"
	} else if err == nil {
		why, err = a.cluster.Lapsed(ctx, a.Setup, lease, time.Now(), get)
	}
	if why != "" {
		return fmt.Errorf("%w to make pods wait for a scheduler that is not running: %s. Nothing was changed; --force adopts anyway", reader.ErrRefused, why)
	}
	return err
}

// noteEmptyZones catches a mistyped zone, which check cannot. It is no error, as a zone may be scaled to zero.
func (a *adopter) noteEmptyZones(ctx context.Context) error {
	named := sets.New[string]()
	for _, name := range []settings.Name{settings.Zones, settings.PreferZones, settings.ZoneByOrdinal, settings.Spread} {
		for _, entry := range settings.SplitList(a.Settings[name]) {
			if zone, _, _ := strings.Cut(entry, "="); name != settings.Spread || entry != "even" {
				named.Insert(zone)
			}
		}
	}
	if len(named) == 0 {
		return nil
	}
	nodes, err := a.cluster.Nodes()
	if reader.Hidden(err) {
		return nil
	}
	if named.Delete(setup.ZoneLabels(a.Setup.ProfileFor(a.Profile)).Existing(nodes)...); err == nil && len(named) > 0 {
		a.cluster.Notes = append(a.cluster.Notes, "No node is in zone "+message.QuoteAll(sets.List(named))+".")
	}
	return err
}
