package overview

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func ready(pod *v1.Pod) {
	pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}
}

// damage returns the report's lines, with zone c silent.
func damage(t *testing.T, objects ...[]runtime.Object) (lines []string) {
	t.Helper()
	config, err := setup.Defaults("a test")
	if err != nil {
		t.Fatal(err)
	}
	silent := sample.Node("c1", "c")
	sample.Silent.Apply(silent)
	client := fake.NewSimpleClientset(append(slices.Concat(objects...), sample.Node("a1", "a"), sample.Node("b1", "b"), silent)...)
	report, err := SurveyDamage(t.Context(), reader.New(t.Context(), client, "records"), config, metav1.NamespaceAll, labels.Everything(), time.Now().Add(time.Minute))
	if err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	report.Print(&output.Printer{Out: &out})
	for line := range strings.Lines(out.String()) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return lines
}

func TestTheWorstDamageComesFirst(t *testing.T) {
	meta := func(name string, owners []metav1.OwnerReference) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name), OwnerReferences: owners}
	}
	deployment := func(name string, replicas, ofSet int32) []runtime.Object {
		return []runtime.Object{
			&appsv1.Deployment{ObjectMeta: meta(name, nil), Spec: appsv1.DeploymentSpec{Replicas: &replicas}},
			&appsv1.ReplicaSet{ObjectMeta: meta(name+"-1", controlledBy("Deployment", name)), Spec: appsv1.ReplicaSetSpec{Replicas: &ofSet}},
		}
	}
	got := damage(t,
		pods("ReplicaSet", "fine", "ab", ready), pods("ReplicaSet", "api", "abc", ready), pods("ReplicaSet", "single", "c", ready),
		pods("ReplicaSet", "vital", "c", ready, sample.Priority(9)), pods("ReplicaSet", "crashing", "ab"), pods("ReplicaSet", "balloon", "c", ready, sample.Priority(-1)), pods("Job", "queued", "???"),
		pods("StatefulSet", "db", "?a", ready), []runtime.Object{&appsv1.StatefulSet{ObjectMeta: meta("db", nil), Spec: appsv1.StatefulSetSpec{Replicas: new(int32(3))}}},
		deployment("refused", 4, 4), deployment("off", 0, 0), deployment("surging", 2, 3), pods("ReplicaSet", "surging-1", "ab?", ready))
	want := []string{
		"Zone c is down, with 1 node not ready.",
		"Of 10 workloads: 6 with no ready pod, 2 with too few.",
		"",
		"NAMESPACE WORKLOAD READY ON LOST NODES PENDING",
		"shop ReplicaSet/vital 0/1 1 0",
		"shop Deployment/refused 0/4 0 0",
		"shop ReplicaSet/crashing 0/2 0 0",
		"shop ReplicaSet/single 0/1 1 0",
		"shop ReplicaSet/balloon 0/1 1 0",
		"shop StatefulSet/db 1/3 0 1",
		"shop ReplicaSet/api 2/3 1 0",
		"shop Job/queued 0/3 0 3",
		"",
		"Config: the defaults (a test)",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestTheDamageFitsOneScreen(t *testing.T) {
	objects := [][]runtime.Object{pods("StatefulSet", "zookeeper", "cc", ready)}
	for i := range 400 {
		objects = append(objects, pods("ReplicaSet", fmt.Sprint("app", i), "abc", ready))
	}
	if got := damage(t, objects...); len(got) > 24 || !strings.Contains(got[4], "zookeeper 0/2") || !strings.Contains(got[len(got)-3], "386 more") {
		t.Error(strings.Join(got, "\n"))
	}
}
