package drill

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
)

func assumptions() []string {
	return []string{
		"The lost nodes stay, unreachable and tainted. Someone marks them out-of-service, so that StatefulSets replace their pods.",
		"No autoscaler adds nodes or replicas: what one would add, and how soon, cannot be known here.",
		"The control plane and its schedulers keep running, and the replacement of a ready pod gets ready once it has a node. Quotas and webhooks let every replacement in.",
		"The default scheduler runs with kube-scheduler's default profile.",
	}
}

// noteMissing adds a caveat that needed objects of a resource were not found or not read, and what is assumed instead.
func (w *world) noteMissing(resource, consequence string) {
	reason := "some " + resource + " were not found"
	if gap := w.snapshot.Gap(resource); gap != nil {
		reason, w.incomplete = gap.Reason, true
	}
	w.caveats.Insert(strings.ToUpper(reason[:1]) + reason[1:] + ", so " + consequence + ".")
}

func (w *world) cannotJudge(caveat string) {
	w.incomplete = true
	w.caveats.Insert(caveat)
}

func (w *world) noteExtenders() {
	if len(w.setup.Scheduler.Extenders) > 0 {
		w.cannotJudge("The config's extenders are not asked.")
	}
}

func (w *world) notes() []string {
	w.noteExtenders()
	if !w.knowsReadiness && len(w.bound) > 0 {
		w.caveats.Insert("No pod has a Ready condition, so each that has a node is taken to be ready.")
	}
	if w.snapshot.Gap(cluster.Leases.Resource()) != nil && !w.setup.Guessed {
		w.noteMissing(cluster.Leases.Resource(), "no zone is known to be closed")
	}
	if slices.ContainsFunc(w.nodes, func(node *v1.Node) bool { return w.labels.Of(node) == "" }) {
		w.caveats.Insert("Some nodes have no label " + w.labels[0] + ". They are taken to outlast every zone.")
	}
	return sets.List(w.caveats)
}
