package explain

import (
	"context"

	"github.com/zone-scheduler/zone-scheduler/internal/controller/gate"
)

// leader says whether the scheduler is running, as far as its leader election Lease tells.
type leader struct {
	// absent says why no scheduler seems to be running, or is "". A missing Lease alone does not set certain:
	// the Lease may be in another namespace, or leader election may be off.
	absent  string
	certain bool
}

func readLeader(ctx context.Context, w *world) (leader, error) {
	lease, err := w.cluster.LeaderLease(ctx, w.Setup)
	if err != nil {
		return leader{}, err
	}
	if lease == nil {
		return leader{absent: w.cluster.NoLeaderLease(w.Setup)}, nil
	}
	lapsed, err := w.cluster.Lapsed(ctx, w.Setup, lease, w.Now, w.cluster.LeaderLease)
	return leader{lapsed, lapsed != ""}, err
}

// checkLeader sets e.leader if the pod waits for this scheduler or its gate.
func (e *explainer) checkLeader() error {
	if !e.ours() && !gate.Gated(e.Pod) {
		return nil
	}
	found, err := e.readLeader()
	if !e.sees("whether the scheduler runs", err) {
		return e.failure
	}
	untouched := e.From == "" && len(otherGates(e.Pod)) == 0 && (e.out.SchedulerSays == "" || gate.Gated(e.Pod))
	switch {
	case found.certain:
	case !untouched:
		found.absent = "" // A missing Lease is worth mentioning only if no scheduler has acted on a pod that is ready for one.
	case found.absent != "":
		found.certain = e.cluster.AsOf(e.Now).Sub(e.Pod.CreationTimestamp.Time) > e.Setup.Scheduler.LeaderElection.LeaseDuration.Duration
	}
	e.leader = found
	return nil
}

// withoutLeader corrects the verdict for a pod that fits, if no scheduler is running to bind it.
func (e *explainer) withoutLeader(verdict Verdict, summary string) (Verdict, string) {
	switch {
	case e.leader.absent == "" || verdict != Fits && verdict != Unexplained:
		return verdict, summary
	case !e.leader.certain:
		return verdict, summary + " But the scheduler may not be running: " + e.leader.absent + "."
	case e.From != "":
		return verdict, summary + " But the scheduler is not running: " + e.leader.absent + "."
	}
	return NoScheduler, "It would fit on " + e.where() + ", but the scheduler is not running: " + e.leader.absent + "."
}
