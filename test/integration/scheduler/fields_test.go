package scheduler_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func TestReadingIsAsking(t *testing.T) {
	const zoneID = "topology.k8s.aws/zone-id"
	ref := &v1.ObjectFieldSelector{FieldPath: "metadata.annotations['" + zoneID + "']"}
	files := []v1.DownwardAPIVolumeFile{{Path: "id", FieldRef: ref}}
	initContainer := func(policy *v1.ContainerRestartPolicy) sample.Option {
		return func(pod *v1.Pod) {
			pod.Spec.InitContainers = []v1.Container{{Name: "init", Image: "busybox", RestartPolicy: policy, Env: []v1.EnvVar{{Name: "ID", ValueFrom: &v1.EnvVarSource{FieldRef: ref}}}}}
		}
	}
	volume := func(source v1.VolumeSource) sample.Option {
		return func(pod *v1.Pod) { pod.Spec.Volumes = []v1.Volume{{Name: "facts", VolumeSource: source}} }
	}
	f := fixture.New(t)
	f.AddNodes(sample.Node("with", "us-east-1a", zoneID+"=use1-az4"), sample.Node("without", "us-east-1b"))
	f.StartScheduler()
	for name, asks := range map[string]sample.Option{
		"env":       sample.Reads(zoneID),
		"init":      initContainer(nil),
		"sidecar":   initContainer(new(v1.ContainerRestartPolicyAlways)),
		"volume":    volume(v1.VolumeSource{DownwardAPI: &v1.DownwardAPIVolumeSource{Items: files}}),
		"projected": volume(v1.VolumeSource{Projected: &v1.ProjectedVolumeSource{Sources: []v1.VolumeProjection{{DownwardAPI: &v1.DownwardAPIProjection{Items: files}}}}}),
		"copy":      sample.Set(settings.Copy, zoneID),
	} {
		equal(t, name, f.BoundTo(f.AddPod(name, asks), "with").Annotations[zoneID], "use1-az4")
	}
	equal(t, "a pod that does not ask", f.Bound(f.AddPod("silent", sample.RequireZones("us-east-1a"))).Annotations, sample.Map(sample.Zone+"=us-east-1a"))
}

func TestEveryCellOfTheTable(t *testing.T) {
	f := fixture.New(t)
	f.AddNodes(sample.Node("has", "", "defaulted=v", "plain=v", "always=v", "secret=v"), sample.Node("lacks", ""))
	f.StartScheduler(f.Args("ZoneAnnotate", "{fields: [{key: defaulted, default: fallback}, {key: plain}, {key: always, always: true}]}"))
	for i, tc := range []struct {
		key          string
		pod          sample.Option
		has, lacks   string
		pendingWords string
	}{
		{key: "defaulted", pod: sample.Reads("defaulted"), has: "v", lacks: "fallback"},
		{key: "plain", pod: sample.Reads("plain"), has: "v", pendingWords: `have no label "plain"`},
		{key: "plain", pod: sample.All(sample.Reads("plain"), sample.Set(settings.Optional, "plain")), has: "v", lacks: ""},
		{key: "always", pod: sample.All(), has: "v", lacks: ""},
		{key: "secret", pod: sample.Set(settings.Copy, "secret"), pendingWords: "allowNodeLabels"},
		{key: "secret", pod: sample.Reads("secret"), has: "own", lacks: "own"},
	} {
		for node, want := range map[string]string{"has": tc.has, "lacks": tc.lacks} {
			name := f.AddPod(fmt.Sprint(node, i), tc.pod, sample.Annotation(tc.key, "own"), sample.NodeSelector(v1.LabelHostname+"="+node))
			if want == "" && tc.pendingWords != "" {
				f.Pending(name, tc.key, tc.pendingWords)
			} else {
				equal(t, name, f.Bound(name).Annotations[tc.key], want)
			}
		}
	}
}

const rackFromAnnotation = `{fields: [{key: example.com/rack, expression: "node.metadata.annotations['rack']"}, {key: instance, expression: "node.spec.providerID"}]}`

func TestExpressions(t *testing.T) {
	f := fixture.New(t)
	f.AddZones("a")
	f.StartScheduler(f.Args("ZoneAnnotate", rackFromAnnotation))
	setRack := func(rack string) {
		f.EditNode("a1", func(node *v1.Node) { node.Annotations = sample.Map("rack=" + rack) })
	}
	f.Pending(f.AddPod("annotation", sample.Reads(sample.Rack)), sample.Rack)
	setRack("Room 1, rack 7")
	equal(t, "rack", f.Bound("annotation").Annotations[sample.Rack], "Room 1, rack 7")

	f.Pending(f.AddPod("label", sample.Set(settings.CopyAsLabels, sample.Rack)), sample.Rack, "no valid label value")
	setRack("r7")
	equal(t, "rack", f.Bound("label").Labels[sample.Rack], "r7")

	f.Pending(f.AddPod("provider", sample.Reads("instance")), `"instance"`)
	f.EditNode("a1", func(node *v1.Node) { node.Spec.ProviderID = "aws:///i-1" })
	equal(t, "instance", f.Bound("provider").Annotations["instance"], "aws:///i-1")
}

func TestAnnotationsNeverPassTheSizeLimit(t *testing.T) {
	f := fixture.New(t)
	wordy := sample.Node("wordy", "")
	wordy.Annotations = sample.Map("rack=" + strings.Repeat("r", 2000))
	f.AddNodes(wordy)
	f.StartScheduler(f.Args("ZoneAnnotate", rackFromAnnotation))
	f.Pending(f.AddPod("p", sample.Reads(sample.Rack), sample.Annotation("big", strings.Repeat("x", 255<<10))), "256 KiB")
	terse := sample.Node("terse", "")
	terse.Annotations = sample.Map("rack=7")
	f.AddNodes(terse)
	f.BoundTo("p", "terse")
	f.SetPhase("p", v1.PodRunning) // A wedged pod would refuse this.
}

func TestAFailedBindLeavesNoTrace(t *testing.T) {
	f := fixture.New(t)
	f.AddNodes(sample.Node("a1", "a", room+"=in-a"), sample.Node("b1", "b"))
	proxy, through := f.Proxy()
	proxy.Inject(func(r localcluster.Request) localcluster.Fault {
		if isBinding(r) {
			return localcluster.Fail
		}
		return localcluster.Pass
	})
	s := f.StartScheduler(through)
	f.AddPod("p", sample.Set(settings.PreferZones, "a"), sample.Label("app", "web"), sample.Reads(room), sample.ReadsLabel(room),
		sample.Set(settings.Optional, room), sample.Set(settings.CopyAsLabels, sample.Zone+","+v1.LabelHostname))
	f.Pending("p", "injected failure")
	equal(t, "the label of the failed attempt", f.Pod("p").Labels[room], "in-a")
	s.Kill()
	f.Must(f.Client.CoreV1().Nodes().Delete(f.Ctx, "a1", metav1.DeleteOptions{}))
	f.StartScheduler()

	pod := f.BoundTo("p", "b1")
	equal(t, "labels", pod.Labels, sample.Map("app=web", sample.Zone+"=b", v1.LabelHostname+"=b1"))
	maps.DeleteFunc(pod.Annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, settings.Prefix) && key != settings.CopiedLabels
	})
	equal(t, "annotations", pod.Annotations, sample.Map(sample.Zone+"=b", settings.CopiedLabels+"="+v1.LabelHostname+","+sample.Zone))
}

func TestWhoseLabelItIs(t *testing.T) {
	f := fixture.New(t)
	f.AddZones("b")
	f.StartScheduler()
	old := sample.Label(v1.LabelHostname, "a1")
	f.AddPod("restored", old, sample.Annotation(settings.CopiedLabels, v1.LabelHostname))
	f.AddPod("authors", old, sample.Set(settings.CopyAsLabels, v1.LabelHostname))
	equal(t, "a restored pod's label", f.Bound("restored").Labels[v1.LabelHostname], "b1")
	equal(t, "an author's label", f.Bound("authors").Labels[v1.LabelHostname], "a1")
}

func TestALabelNeverOrphansAPod(t *testing.T) {
	f := fixture.New(t)
	f.AddZones("a", "b")
	set := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: appsv1.ReplicaSetSpec{
		Replicas: new(int32(4)),
		Selector: &metav1.LabelSelector{MatchLabels: sample.Map("app=web"), MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: v1.LabelHostname, Operator: metav1.LabelSelectorOpNotIn, Values: []string{"a1"}},
		}},
		Template: sample.Template(sample.Label("app", "web"), sample.Set(settings.CopyAsLabels, v1.LabelHostname)),
	}}
	_, err := f.Client.AppsV1().ReplicaSets(f.Namespace).Create(f.Ctx, set, metav1.CreateOptions{})
	f.Must(err)
	f.StartScheduler()
	equal(t, "zone", oneZone(f, f.AllBound("app=web", 4)), "b")
}
