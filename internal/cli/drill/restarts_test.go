package drill_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/drill"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func TestAGroupOfALeaderWorkerSetRestartsAsAWhole(t *testing.T) {
	for name, c := range map[string]struct {
		groups      []string
		cpu, policy string
		want        string
	}{
		"one group":              {[]string{"a1 b1 c1"}, "1", "", "3-3+3 Interrupted restart"},
		"another is left":        {[]string{"a1 c1", "a1 b1"}, "1", "", "4-2+2 Survives restart"},
		"one pod finds no room":  {[]string{"a1 b1 c1"}, "3", "", "3-3+0 Down gang room restart"},
		"it restarts only a pod": {[]string{"a1 b1 c1"}, "1", "None", "3-1+1 Survives"},
	} {
		t.Run(name, func(t *testing.T) {
			b := threeZones()
			for i, nodes := range c.groups {
				set, _ := b.statefulSet(fmt.Sprint("llm-", i), nodes, sample.CPU(c.cpu),
					sample.Label("leaderworkerset.sigs.k8s.io/name", "llm"), sample.Label("leaderworkerset.sigs.k8s.io/group-index", fmt.Sprint(i)))
				set.Spec.PodManagementPolicy = appsv1.ParallelPodManagement
			}
			b.apply = fmt.Sprintf(`{apiVersion: leaderworkerset.x-k8s.io/v1, kind: LeaderWorkerSet, metadata: {name: llm}, spec: {leaderWorkerTemplate: {restartPolicy: %q}}}`, c.policy)
			b.wantWithoutC(t, "LeaderWorkerSet/llm "+c.want)
		})
	}
}

func TestAJobSetRestartsAsAWhole(t *testing.T) {
	for name, c := range map[string]struct {
		backoffLimit, maxRestarts int32
		want                      []string
	}{
		"it restarts":          {0, 3, []string{"Job/driver 1-1+1 Interrupted restart", "Job/workers 2-2+2 Interrupted restart"}},
		"it has none left":     {0, 0, []string{"Job/driver 1-1+0 Down jobFails", "Job/workers 2-2+0 Down jobFails"}},
		"the Job does without": {6, 3, []string{"Job/workers 2-1+1 Survives"}},
	} {
		t.Run(name, func(t *testing.T) {
			b := threeZones()
			for name, nodes := range map[string]string{"driver": "a1", "workers": "b1 c1"} {
				b.jobOfSet(name, nodes).Spec.BackoffLimit = &c.backoffLimit
			}
			b.apply = fmt.Sprintf(`{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: train}, spec: {failurePolicy: {maxRestarts: %d}}}`, c.maxRestarts)
			b.wantWithoutC(t, c.want...)
		})
	}
}

func TestAPreemptedMemberRestartsItsWhole(t *testing.T) {
	for name, c := range map[string]struct{ spare, group, driver, workers string }{
		"with room for it": {"1", "2-2+2 Interrupted restart preempted", "1-1+1 Interrupted restart", "1-1+1 Interrupted preempted restart"},
		"with none":        {"0", "2-2+0 Down gang room restart preempted", "1-1+0 Down gang restart", "1-1+0 Down room preempted restart"},
	} {
		// The urgent pod fits only on b1, once that is empty.
		fill := func() *builder {
			b := threeZones()
			b.deployment("urgent", "c1", sample.CPU("4"), sample.Priority(5))
			b.deployment("filler", "a1", sample.CPU(map[string]string{"1": "2", "0": "3"}[c.spare]), sample.Priority(9))
			return b
		}
		t.Run(name, func(t *testing.T) {
			b := fill()
			b.leaderWorkerSet("", "a1", "b1", sample.CPU("1"))
			got := summary(b.run(t, drill.Request{Zones: []string{"c"}}).Zones[0])
			b = fill()
			b.jobOfSet("driver", "a1", sample.CPU("1"))
			b.jobOfSet("workers", "b1", sample.CPU("1")).Spec.BackoffLimit = new(int32(0))
			b.apply = `{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: train}, spec: {failurePolicy: {maxRestarts: 1}}}`
			got = append(got, summary(b.run(t, drill.Request{Zones: []string{"c"}}).Zones[0])...)
			for _, want := range []string{"LeaderWorkerSet/llm " + c.group, "Job/driver " + c.driver, "Job/workers " + c.workers} {
				if !slices.Contains(got, want) {
					t.Errorf("got %q, want %q", got, want)
				}
			}
		})
	}
}

func TestAGroupThatARolloutRestartsKeepsItsPods(t *testing.T) {
	b := threeZones()
	b.leaderWorkerSet("", "a1", "b1 c1", sample.CPU("1"))
	b.add(&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "urgent"}, Value: 5})
	b.apply += "\n---\n" + written("Deployment", "urgent", "", "priorityClassName: urgent, nodeSelector: {topology.kubernetes.io/zone: b}, resources: {requests: {cpu: 4}},")
	if got := summary(b.run(t, drill.Request{Zones: []string{"c"}}).Zones[0]); len(got) != 1 || !strings.HasPrefix(got[0], "LeaderWorkerSet/llm 3-3+3") {
		t.Errorf("got %q, want a group of three that restarts", got)
	}
}

func TestOnlyIndexesThatAreGivenUpCount(t *testing.T) {
	for failedBefore, want := range map[string]string{"": "3-2+1 Degraded jobFails", "4": "3-2+1 Degraded jobFails", "4-5": "3-3+0 Down jobFails", "3,5": "3-3+0 Down jobFails"} {
		b := threeZones()
		job := b.job("batch", "c1 c1 a1")
		job.Spec.Completions, job.Spec.BackoffLimitPerIndex, job.Spec.MaxFailedIndexes = new(int32(9)), new(int32(1)), new(int32(2))
		job.Status.Failed, job.Status.FailedIndexes = 6, &failedBefore
		for _, object := range b.objects[5:7] { // One in zone c, and the one in a, are on their last try.
			sample.Annotation(batchv1.JobIndexFailureCountAnnotation, "1")(object.(*v1.Pod))
		}
		b.wantWithoutC(t, "Job/batch "+want)
	}
}

func TestWorkersGoWithTheirLeaderUnderAnyPolicy(t *testing.T) {
	b := threeZones()
	b.leaderWorkerSet("None", "c1", "a1 b1")
	b.wantWithoutC(t, "LeaderWorkerSet/llm 3-3+3 Interrupted restart")
}

func TestTheRulesOfAJobSet(t *testing.T) {
	const restarts, ends, unknown = "+1 Interrupted restart", "+0 Down jobFails", "+0 Down unknown"
	failsJob := func(spec *batchv1.JobSpec) {
		spec.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{
			{Action: batchv1.PodFailurePolicyActionFailJob, OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: v1.DisruptionTarget}}},
		}}
	}
	noBackoff := func(spec *batchv1.JobSpec) { spec.BackoffLimit = new(int32(0)) }
	perIndex := func(spec *batchv1.JobSpec) { spec.BackoffLimitPerIndex = new(int32(0)) }
	const freeRestart = "rules: [{action: RestartJobSetAndIgnoreMaxRestarts, onJobFailureReasons: [PodFailurePolicy]}]"
	for name, c := range map[string]struct {
		workers, policy string
		edit            func(*batchv1.JobSpec)
		driver          string
	}{
		"one fails it":          {"b1 c1", "maxRestarts: 3, rules: [{action: FailJobSet}]", noBackoff, ends},
		"for this Job":          {"b1 c1", "maxRestarts: 3, rules: [{action: FailJobSet, targetReplicatedJobs: [workers]}]", noBackoff, ends},
		"for another Job":       {"b1 c1", "maxRestarts: 3, rules: [{action: FailJobSet, targetReplicatedJobs: [driver]}]", noBackoff, restarts},
		"for this reason":       {"b1 c1", freeRestart, failsJob, restarts},
		"for another reason":    {"b1 c1", freeRestart, noBackoff, ends},
		"for a message":         {"b1 c1", "maxRestarts: 3, rules: [{action: RestartJobSet, onJobFailureMessagePatterns: [x]}]", noBackoff, unknown},
		"another action":        {"b1 c1", "maxRestarts: 3, rules: [{action: RestartJob}]", noBackoff, unknown},
		"every index fails":     {"c1 c1", "maxRestarts: 3", perIndex, restarts},
		"too many indexes fail": {"b1 c1", "maxRestarts: 3", func(spec *batchv1.JobSpec) { perIndex(spec); spec.MaxFailedIndexes = new(int32(0)) }, restarts},
	} {
		t.Run(name, func(t *testing.T) {
			b := threeZones()
			b.jobOfSet("driver", "a1")
			c.edit(&b.jobOfSet("workers", c.workers).Spec)
			b.apply = fmt.Sprintf(`{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: train}, spec: {failurePolicy: {%s}}}`, c.policy)
			if got := summary(b.run(t, drill.Request{Zones: []string{"c"}}).Zones[0]); !slices.Contains(got, "Job/driver 1-1"+c.driver) {
				t.Errorf("got %q, want the driver %s", got, c.driver)
			}
		})
	}
}

func TestFollowersGoWhereTheirLeaderGoes(t *testing.T) {
	for name, c := range map[string]struct {
		cpu, takenInA string
		job, group    string
	}{
		"any zone holds them":   {"1", "0", "+2 Interrupted oneZone", "+2 Interrupted oneZone restart"},
		"one zone is full":      {"2", "4", "+2 Interrupted oneZone", "+2 Interrupted oneZone restart"},
		"none holds them":       {"3", "0", "+1 Interrupted podAffinity room oneZone", "+0 Down gang podAffinity room oneZone restart"},
		"one holds only a part": {"2", "2", "+0 Down unknown oneZone", "+0 Down unknown oneZone restart"},
	} {
		fill := func() *builder {
			b := threeZones()
			b.deployment("other", "a1", sample.CPU(c.takenInA))
			return b
		}
		t.Run(name+", in a JobSet", func(t *testing.T) {
			b := fill()
			b.jobOfSet("workers", "c1 c1", sample.CPU(c.cpu), exclusive("alpha.jobset.sigs.k8s.io/"))
			for _, object := range b.objects {
				if pod, ok := object.(*v1.Pod); ok && pod.Labels["app"] == "workers" {
					index := strings.TrimPrefix(pod.Name, "workers-")
					pod.Annotations[batchv1.JobCompletionIndexAnnotation] = index
					admitExclusive(pod, index == "0")
				}
			}
			b.wantWithoutC(t, "Job/workers 2-2"+c.job)
		})
		t.Run(name+", in a LeaderWorkerSet", func(t *testing.T) {
			b := fill()
			leader, workers := b.leaderWorkerSet("", "c1", "c1", sample.CPU(c.cpu), exclusive("leaderworkerset.sigs.k8s.io/"))
			admitExclusive(leader, true)
			workers.Spec.Template.Spec.NodeSelector = sample.Map(sample.Zone + "=c")
			b.wantWithoutC(t, "LeaderWorkerSet/llm 2-2"+c.group)
		})
	}
}

func exclusive(prefix string) sample.Option {
	return sample.All(sample.Label("group", "0"), sample.Annotation(prefix+"exclusive-topology", sample.Zone))
}

// admitExclusive does to a pod in zone c what its webhook does.
func admitExclusive(pod *v1.Pod, leads bool) {
	if !leads {
		pod.Spec.NodeSelector = sample.Map(sample.Zone + "=c")
		return
	}
	own := v1.PodAffinityTerm{TopologyKey: sample.Zone, LabelSelector: &metav1.LabelSelector{MatchLabels: sample.Map("group=0")}}
	pod.Spec.Affinity = &v1.Affinity{PodAffinity: &v1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{own}}}
}

func (b *builder) jobOfSet(name, nodes string, options ...sample.Option) *batchv1.Job {
	job := b.job(name, nodes, append(options, sample.Label("jobset.sigs.k8s.io/replicatedjob-name", name))...)
	job.OwnerReferences = ownedBy("jobset.x-k8s.io/v1alpha2", "JobSet", "train")
	return job
}

// leaderWorkerSet has one group. Its leader has one StatefulSet, and its workers another.
func (b *builder) leaderWorkerSet(policy, leaderNode, workerNodes string, options ...sample.Option) (leader *v1.Pod, workers *appsv1.StatefulSet) {
	const prefix = "leaderworkerset.sigs.k8s.io/"
	member := sample.All(append(options, sample.Label(prefix+"name", "llm"), sample.Label(prefix+"group-index", "0"))...)
	_, leaders := b.statefulSet("llm", leaderNode, member, sample.Label(prefix+"worker-index", "0"))
	workers, _ = b.statefulSet("llm-0", workerNodes, member, sample.Annotation(prefix+"leader-name", "llm-0"))
	workers.Spec.PodManagementPolicy = appsv1.ParallelPodManagement
	b.apply = fmt.Sprintf(`{apiVersion: leaderworkerset.x-k8s.io/v1, kind: LeaderWorkerSet, metadata: {name: llm}, spec: {leaderWorkerTemplate: {restartPolicy: %q}}}`, policy)
	return leaders[0], workers
}

func TestAnUnknownControllerMayNotReplaceAPodThatRunsOnce(t *testing.T) {
	b := threeZones()
	b.pods("flow", ownedBy("example.com/v1", "Workflow", "flow"), "a1 c1", func(pod *v1.Pod) { pod.Spec.RestartPolicy = v1.RestartPolicyNever })
	b.wantWithoutC(t, "Workflow/flow 2-1+0 Degraded unknown")
}

func TestAPartitionCountsFromTheFirstOrdinal(t *testing.T) {
	for partition, want := range map[int32]string{1: "3-1+0 Degraded room", 2: "3-1+1 Survives"} {
		b := threeZones()
		set, pods := b.statefulSet("db", "a1 c1 b1")
		for i, pod := range pods {
			pod.Name = fmt.Sprint("db-", 10+i)
		}
		sample.CPU("5")(&v1.Pod{Spec: set.Spec.Template.Spec})
		set.Spec.Ordinals, set.Status.UpdateRevision = &appsv1.StatefulSetOrdinals{Start: 10}, "new"
		set.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateStatefulSetStrategy{Partition: &partition}
		b.wantWithoutC(t, "StatefulSet/db "+want)
	}
}
