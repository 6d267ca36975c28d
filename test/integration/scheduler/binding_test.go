package scheduler_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func TestDeploymentGetsItsWorkersZones(t *testing.T) {
	f := fixture.New(t)
	f.AddNodes(sample.Node("control-plane", ""))
	f.AddZones("a", "b")
	f.StartScheduler()
	f.ApplyFile("manifests/examples/zone-env.yaml")
	equal(t, "pods by zone", f.Zones(f.AllBound("app=zone-env", 4)), map[string]int{"a": 2, "b": 2})
}

func TestNoWatcherSeesANodeWithoutItsValues(t *testing.T) {
	f, _ := threeZones(t)
	ctx, cancel := context.WithTimeout(f.Ctx, fixture.Patience)
	defer cancel()
	pods, err := f.Pods().Watch(ctx, metav1.ListOptions{ResourceVersion: "0"})
	f.Must(err)
	defer pods.Stop()
	const count = 30
	f.AddPods("p", count, sample.Reads(v1.LabelHostname), sample.ReadsLabel(v1.LabelHostname), sample.Set(settings.CopyAsLabels, sample.Zone))

	for bound := sets.New[string](); bound.Len() < count; {
		event := <-pods.ResultChan()
		pod, ok := event.Object.(*v1.Pod)
		if !ok {
			t.Fatalf("the watch ended after %d bound pods: %v", bound.Len(), event.Object)
		}
		if node := pod.Spec.NodeName; node != "" {
			bound.Insert(pod.Name)
			got := []string{pod.Annotations[sample.Zone], pod.Annotations[sample.Region], pod.Annotations[v1.LabelHostname], pod.Labels[sample.Zone], pod.Labels[v1.LabelHostname]}
			equal(t, pod.Name, got, []string{node[:1], "r", node, node[:1], node})
		}
	}
}

func TestAnAnnotatedPodCostsOneWrite(t *testing.T) {
	f := fixture.New(t)
	f.AddZones("a", "b")
	proxy, through := f.Proxy()
	s := f.StartScheduler(through)
	f.AddPods("p", 10, sample.Reads(sample.Zone), sample.Reads(v1.LabelHostname), sample.Set(settings.PreferZones, "b"))
	equal(t, "zone", oneZone(f, f.AllBound("set=p", 10)), "b")
	s.AwaitMetric(10, "zone_scheduler_fields_written_total", "key="+sample.Zone, "form=Annotation")
	s.AwaitMetric(10, "zone_scheduler_fields_written_total", "key=other")
	equal(t, "writes to pods", writesTo(proxy, "pods"), map[string]int{"create /binding": 10})
}

func TestOtherAnnotationsSurvive(t *testing.T) {
	f, _ := threeZones(t)
	own := map[string]string{
		"k8s.v1.cni.cncf.io/networks":                      `[{"name": "macvlan", "ips": ["10.1.1.1/24"]}]`,
		"imageregistry":                                    "https://hub.example.com/ \t%s é\u0007",
		"kubectl.kubernetes.io/last-applied-configuration": "{\"kind\":\"Pod\"}\n",
	}
	f.AddPod("p", sample.Set(settings.Zones, "b"), sample.Annotation(sample.Zone, "restored-from-a"), func(pod *v1.Pod) { maps.Copy(pod.Annotations, own) })
	maps.Copy(own, map[string]string{settings.Zones.Key(): "b", sample.Zone: "b", sample.Region: "r"})
	equal(t, "annotations", f.Bound("p").Annotations, own)
}

func TestAPodThatReadsItsZoneWaitsForOne(t *testing.T) {
	f := fixture.New(t)
	f.AddNodes(sample.Node("bare", ""))
	s := f.StartScheduler()
	f.AddPod("reader", sample.Reads(sample.Zone))
	f.AddPod("relaxed", sample.Reads(sample.Zone), sample.Set(settings.Optional, sample.Zone), sample.Annotation(sample.Zone, "stale"))
	f.Pending("reader", `have no label "topology.kubernetes.io/zone", which container "app" reads`)
	equal(t, "the stale zone", f.Bound("relaxed").Annotations[sample.Zone], "")
	s.AwaitMetric(1, "zone_scheduler_pods_waiting", "cause=missing_field")
	s.AwaitMetric(1, "zone_scheduler_fields_missing_total", "key="+sample.Zone)

	f.EditNode("bare", func(node *v1.Node) { node.Labels[v1.LabelFailureDomainBetaZone] = "0" })
	equal(t, "zone", f.Bound("reader").Annotations[sample.Zone], "0")
	s.AwaitMetric(0, "zone_scheduler_pods_waiting")
}

func TestABindingExtenderStillGetsAnnotatedPods(t *testing.T) {
	f := fixture.New(t)
	f.AddZones("a")
	seen := make(chan map[string]string, 1)
	extender := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var args extenderv1.ExtenderBindingArgs
		if err := json.NewDecoder(r.Body).Decode(&args); err != nil {
			t.Error(err)
		}
		pod, err := f.Pods().Get(f.Ctx, args.PodName, metav1.GetOptions{})
		seen <- pod.Annotations
		binding := &v1.Binding{ObjectMeta: metav1.ObjectMeta{Name: args.PodName}, Target: v1.ObjectReference{Name: args.Node}}
		if err := errors.Join(err, f.Pods().Bind(f.Ctx, binding, metav1.CreateOptions{}), json.NewEncoder(w).Encode(extenderv1.ExtenderBindingResult{})); err != nil {
			t.Error(err)
		}
	}))
	defer extender.Close()
	f.StartScheduler(f.Config(fmt.Sprintf("extenders: [{urlPrefix: %q, bindVerb: bind}]", extender.URL)))
	f.BoundTo(f.AddPod("p", sample.Group("1")), "a1")
	equal(t, "the zone when the extender bound", (<-seen)[sample.Zone], "a")
	equal(t, "records", recordedZones(f), []string{"a"})
}
