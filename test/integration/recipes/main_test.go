// Package recipes applies each file of manifests/examples, and asserts what its pods get.
package recipes

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/kubernetes/pkg/fieldpath"
	"k8s.io/kubernetes/third_party/forked/golang/expansion"
	"sigs.k8s.io/yaml"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/internal/text/textfile"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

const examples = "manifests/examples/"

func TestMain(m *testing.M) { fixture.Main(m) }

func TestEveryExamplePassesCheck(t *testing.T) {
	dir := fixture.Path(t, examples)
	workloads, _ := filepath.Glob(filepath.Join(dir, "*.yaml"))
	configs, _ := filepath.Glob(filepath.Join(dir, "config", "*.yaml"))
	if len(workloads) == 0 || len(configs) == 0 {
		t.Fatalf("found %d workloads and %d configs in %s", len(workloads), len(configs), dir)
	}
	for _, path := range slices.Concat(workloads, configs) {
		args := []string{"check", "--strict", "-f", path}
		if config := filepath.Join(dir, "config", filepath.Base(path)); slices.Contains(configs, config) {
			args = append(args, "--config", config)
		}
		if out, err := exec.CommandContext(t.Context(), fixture.Build(t, localcluster.KubectlZone), args...).CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", path, err, out)
		}
	}
}

// threeZones also has a large node without a zone, which the scores would prefer.
func threeZones(t *testing.T) *fixture.Fixture {
	f := fixture.New(t)
	f.AddZones("a", "b", "c")
	f.AddNodes(large(sample.Node("zoneless", "")))
	f.StartScheduler()
	return f
}

func large(node *v1.Node) *v1.Node {
	for name, quantity := range node.Status.Allocatable {
		quantity.Mul(100)
		node.Status.Allocatable[name], node.Status.Capacity[name] = quantity, quantity
	}
	return node
}

// firstObject decodes the first document of an example.
func firstObject[T any](f *fixture.Fixture, name string) (object T) {
	f.T.Helper()
	text, err := os.ReadFile(fixture.Path(f.T, examples+name))
	f.Must(err)
	documents, err := textfile.Documents(text)
	f.Must(err)
	f.Must(yaml.Unmarshal(documents[0], &object))
	return object
}

func create(f *fixture.Fixture, pod *v1.Pod) {
	f.T.Helper()
	_, err := f.Pods().Create(f.Ctx, pod, metav1.CreateOptions{})
	f.Must(err)
}

// started returns the first container's environment and arguments, resolved by the kubelet's own functions.
func started(f *fixture.Fixture, pod *v1.Pod) (env map[string]string, args []string) {
	f.T.Helper()
	env = map[string]string{}
	for _, variable := range pod.Spec.Containers[0].Env {
		value, err := fieldpath.ExtractFieldPathAsString(pod, variable.ValueFrom.FieldRef.FieldPath)
		f.Must(err)
		env[variable.Name] = value
	}
	for _, arg := range pod.Spec.Containers[0].Args {
		args = append(args, expansion.Expand(arg, expansion.MappingFuncFor(env)))
	}
	return env, args
}

// zoneOf asks the node, not the pod.
func zoneOf(f *fixture.Fixture, pod *v1.Pod) string {
	f.T.Helper()
	node, err := f.Client.CoreV1().Nodes().Get(f.Ctx, pod.Spec.NodeName, metav1.GetOptions{})
	f.Must(err)
	return node.Labels[sample.Zone]
}

// wantSpecAdmits checks which of the cluster's nodes an autoscaler would take to suit the pod, reading only its spec.
func wantSpecAdmits(f *fixture.Fixture, pod *v1.Pod, want ...string) {
	f.T.Helper()
	nodes, err := f.Client.CoreV1().Nodes().List(f.Ctx, metav1.ListOptions{})
	f.Must(err)
	var got []string
	for _, node := range nodes.Items {
		matches, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(&node)
		f.Must(err)
		if matches {
			got = append(got, node.Name)
		}
	}
	if !slices.Equal(got, want) {
		f.T.Errorf("the spec of %s admits the nodes %q, want %q", pod.Name, got, want)
	}
}

func wantZoneInEnv(f *fixture.Fixture, pod *v1.Pod, zone string) {
	f.T.Helper()
	if env, _ := started(f, pod); zone == "" || env["ZONE"] != zone || zoneOf(f, pod) != zone {
		f.T.Errorf("%s has ZONE=%q on node %s, want zone %q", pod.Name, env["ZONE"], pod.Spec.NodeName, zone)
	}
}
