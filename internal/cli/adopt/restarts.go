package adopt

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
)

// findRestarts says for each change which pods its controller will replace, and how.
func (a *adopter) findRestarts(ctx context.Context) error {
	restarting := map[cluster.Ref]*Workload{}
	for _, w := range a.report.with(Planned) {
		if len(w.Changes) == 0 {
			continue
		}
		if w.Rollout, w.firstRestarted = rollout(w.after); w.firstRestarted != none {
			restarting[w.Ref] = w
		}
	}
	if len(restarting) == 0 {
		return nil
	}
	err := reader.Pods.List(ctx, a.cluster, a.Namespace)
	for _, pod := range reader.Pods.In(a.cluster) {
		ordinal, _ := strconv.Atoi(pod.Name[strings.LastIndex(pod.Name, "-")+1:])
		if w := restarting[a.cluster.State.WorkloadOf(pod).Top]; w != nil && pod.DeletionTimestamp == nil && ordinal >= w.firstRestarted {
			w.Restarts = append(w.Restarts, pod.Name)
		}
	}
	return a.cluster.Tolerate("The pods that restart are not named", err)
}

// These stand for the first ordinal where all pods restart, or none does.
const all, none = 0, -1

// rollout says what a new template does to a workload's pods, and from which ordinal on they restart.
func rollout(workload *manifest.Object) (how string, from int) {
	// A DaemonSet's strategy is written as a StatefulSet's is.
	deployment, set := as[appsv1.Deployment](workload).Spec, as[appsv1.StatefulSet](workload).Spec
	partition := ptr.Deref(cmp.Or(set.UpdateStrategy.RollingUpdate, &appsv1.RollingUpdateStatefulSetStrategy{}).Partition, 0)
	switch kind := workload.GetKind(); {
	case kind == "CronJob":
		return "No pod restarts: its next Job has the change.", none
	case kind == "ReplicaSet" || kind == "ReplicationController":
		return "No pod restarts: new pods have the change.", none
	case deployment.Paused:
		return "No pod restarts until its rollout is resumed.", none
	case set.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType:
		return "No pod restarts: with the strategy OnDelete, each has the change once you delete it.", none
	case cmp.Or(string(deployment.Strategy.Type), string(set.UpdateStrategy.Type)) == string(appsv1.RecreateDeploymentStrategyType):
		return "Its pods restart all at once, by the strategy Recreate.", all
	case partition > 0:
		from = int(cmp.Or(set.Ordinals, &appsv1.StatefulSetOrdinals{}).Start + partition)
		return fmt.Sprintf("Its pods from ordinal %d restart in a rolling update; the partition holds the others back.", from), from
	}
	return "Its pods restart in a rolling update.", all
}
