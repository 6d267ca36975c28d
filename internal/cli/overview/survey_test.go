package overview

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func controlledBy(kind, name string) []metav1.OwnerReference {
	version := "apps/v1"
	if kind == "Job" {
		version = "batch/v1"
	}
	return []metav1.OwnerReference{{APIVersion: version, Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)}}
}

// pods has one in the zone of each letter, and a Pending one for "?".
func pods(kind, name, placed string, options ...sample.Option) (objects []runtime.Object) {
	for i, zone := range placed {
		pod := sample.Pod(fmt.Sprint(name, "-", i), sample.Label(appsv1.PodIndexLabel, fmt.Sprint(i)), sample.All(options...))
		pod.Namespace, pod.UID, pod.OwnerReferences = "shop", types.UID(pod.Name), controlledBy(kind, name)
		if zone != '?' {
			pod.Spec.NodeName = string(zone) + "1"
		}
		objects = append(objects, pod)
	}
	return objects
}

func show(t *testing.T, terminal bool, selector labels.Selector, objects ...runtime.Object) string {
	t.Helper()
	return showWith(t, "{}", terminal, selector, objects...)
}

// showWith takes the args of ZonePlacement.
func showWith(t *testing.T, args string, terminal bool, selector labels.Selector, objects ...runtime.Object) string {
	t.Helper()
	config, err := setup.FromText("{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, profiles: [{pluginConfig: [{name: ZonePlacement, args: "+args+"}]}]}", "a test")
	if err != nil {
		t.Fatal(err)
	}
	objects = append(objects, sample.Node("a1", "a", "pool=spot"), sample.Node("b1", "b", "pool=spot"), sample.Node("c1", "c", "pool=od"))
	report, err := Survey(t.Context(), reader.New(t.Context(), fake.NewSimpleClientset(objects...), "records"), config, "shop", selector, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	report.Print(&output.Printer{Out: &out, Terminal: terminal})
	return strings.Join(strings.Fields(out.String()), " ")
}

func TestWorkloads(t *testing.T) {
	set := sample.Set
	even, returns := set(settings.Spread, "even"), set(settings.ReturnAfter, "10m")
	closed := (&outages.Closing{Zone: "c", ZoneLabels: zones.Labels{sample.Zone}}).Lease("records")
	child := func(name, kind, parent string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name), OwnerReferences: controlledBy(kind, parent)}
	}
	terminating := func(pod *v1.Pod) { pod.DeletionTimestamp = new(metav1.Now()) }
	ephemeral := func(pod *v1.Pod) {
		pod.Spec.Volumes = []v1.Volume{{Name: "scratch", VolumeSource: v1.VolumeSource{Ephemeral: &v1.EphemeralVolumeSource{}}}}
	}
	const nobody = "No pod is away from home."
	for name, c := range map[string]struct {
		objects []runtime.Object
		want    []string
	}{
		"after an outage": {pods("ReplicaSet", "web", "aaaaabbbb", even, returns),
			[]string{"shop ReplicaSet/web a 5 3 2", "web b 4 3 1", "web c 0 3 0", "Away from home (3)", `in zone "a", beyond its share may be moved once home has had room for 10m`}},
		"during it":                 {append(pods("ReplicaSet", "web", "aaaaabbbb", even), closed), []string{"web a 5 5 0", "web c (closed) 0 0 0", nobody}},
		"a firm share waits for it": {append(pods("ReplicaSet", "web", "aabb??", even, set(settings.FallbackAfter, "never")), closed), []string{"AWAY shop ReplicaSet/web a 2 2 0", "c (closed) 0 2 0", "<pending> 2 - -", nobody}},
		"stuck in it":               {append(append(pods("StatefulSet", "db", "abc", terminating)[2:], pods("StatefulSet", "db", "ab")...), closed), []string{"db b 1 - 0", "db c (closed) 0 - 0 1 terminating"}},
		"all stuck in it":           {append(pods("StatefulSet", "db", "cc", even, terminating), closed), []string{"db c (closed) 0 0 0 2 terminating"}},
		"merely terminating":        {pods("StatefulSet", "db", "cc", terminating), []string{"Found no workload"}},
		"new claims":                {pods("ReplicaSet", "web", "ab", set(settings.PreferZones, "a"), returns, ephemeral), []string{"claims do not exist yet"}},
		"a tie":                     {pods("ReplicaSet", "web", "abcc", even), []string{"web a 1 1 0", "web c 2 2 0", nobody}},
		"a split": {pods("ReplicaSet", "web", "aabc", set(settings.SplitBy, "pool"), set(settings.Split, "od,spot")),
			[]string{"pool=od 1 2 0", "pool=spot 3 2 1", "web a 2 - ", "stays: it has no return-after"}},
		"ordinals": {append(pods("StatefulSet", "db", "aba", set(settings.ZoneByOrdinal, "a,b,c"), returns), closed),
			[]string{"db a 2 1 1", "db c (closed) 0 1 0", `shop/db-2 in zone "a", away from "c" stays: zone "c" is closed`}},
		"alone":     {pods("ReplicaSet", "web", "b", set(settings.PreferZones, "a"), returns), []string{"stays: it is the only replica"}},
		"protected": {pods("ReplicaSet", "web", "ab", set(settings.PreferZones, "a"), returns, sample.Annotation("karpenter.sh/do-not-disrupt", "true")), []string{"not to be disrupted"}},
		"a group":   {pods("Job", "run", "aab", sample.Group("1"), returns), []string{"Job/run a 2 3 0", "stays: only a ReplicaSet's"}},
		"shares hold for each revision": {append(append(pods("ReplicaSet", "web-1", "aab", even), pods("ReplicaSet", "web-2", "bcc", even)...),
			&appsv1.ReplicaSet{ObjectMeta: child("web-1", "Deployment", "web")}, &appsv1.ReplicaSet{ObjectMeta: child("web-2", "Deployment", "web")}),
			[]string{"Deployment/web a 2 2 1", "Deployment/web c 2 2 1", "Away from home (2)"}},
		"a ReplicaSet that is not seen": {pods("ReplicaSet", "web-x1", "a", sample.Label(appsv1.DefaultDeploymentUniqueLabelKey, "x1")), []string{"Deployment/web a 1 - 0"}},
		"a CronJob":                     {append(pods("Job", "run", "a"), &batchv1.Job{ObjectMeta: child("run", "CronJob", "nightly")}), []string{"CronJob/nightly a 1"}},
		"settings that nobody follows":  {pods("ReplicaSet", "web", "aaa", even, sample.Scheduler(v1.DefaultSchedulerName)), []string{"web a 3 - 0", nobody}},
		"a node that is gone":           {pods("ReplicaSet", "web", "abx", even), []string{"<none> 1 0 0", nobody}},
		"a DaemonSet":                   {pods("DaemonSet", "agent", "abc"), []string{"Found no workload in namespace shop."}},
		"a hostile owner":               {pods("\x1b[2J", "web", "a"), []string{`\x1b[2J/web`}},
	} {
		got := show(t, false, labels.Everything(), c.objects...)
		for _, part := range c.want {
			if !strings.Contains(got, part) || strings.ContainsAny(got, atHome+"\x1b") {
				t.Errorf("%s: no %q in %q", name, part, got)
			}
		}
	}
}

func TestNobodyIsMovedWhereTheProfileEvictsNothing(t *testing.T) {
	for _, mode := range []string{zones.Disabled, zones.ReportOnly} {
		got := showWith(t, "{comingHome: "+mode+"}", false, labels.Everything(), pods("ReplicaSet", "web", "aab", sample.Set(settings.Spread, "even"), sample.Set(settings.ReturnAfter, "10m"))...)
		if !strings.Contains(got, "stays: its profile has comingHome: "+mode) || strings.Contains(got, "may be moved") {
			t.Error(got)
		}
	}
}

func TestAZoneThatCannotHaveTheStorageHasNoShare(t *testing.T) {
	objects := append(pods("StatefulSet", "db", "abab", sample.Set(settings.Spread, "even"), sample.Claim("data")),
		&v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data"}, Spec: v1.PersistentVolumeClaimSpec{StorageClassName: new("two")}},
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "two"}, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer), AllowedTopologies: []v1.TopologySelectorTerm{
			{MatchLabelExpressions: []v1.TopologySelectorLabelRequirement{{Key: sample.Zone, Values: []string{"a", "b"}}}},
		}})
	if got := show(t, false, labels.Everything(), objects...); !strings.Contains(got, "db b 2 2 0 No pod is away") {
		t.Error(got)
	}
}

func TestASelectorChoosesWholeWorkloads(t *testing.T) {
	objects := append(pods("ReplicaSet", "web", "abc", sample.Set(settings.Spread, "even")), pods("ReplicaSet", "other", "a")...)
	if got := show(t, false, labels.SelectorFromSet(labels.Set{appsv1.PodIndexLabel: "2"}), objects...); !strings.Contains(got, "web a 1 1 0") || strings.Contains(got, "other") {
		t.Error(got)
	}
}

func TestBars(t *testing.T) {
	for placed, want := range map[string]string{
		"aaaaabbbb":                    "a 5 3 2 ███▒▒ b 4 3 1 ███▒ c 0 3 0 ░░░",
		strings.Repeat("a", 299) + "b": "b 1 100 0 █" + strings.Repeat(missing, 10) + " c",
	} {
		if got := show(t, true, labels.Everything(), pods("ReplicaSet", "web", placed, sample.Set(settings.Spread, "a,b,c"))...); !strings.Contains(got, want) {
			t.Errorf("no %q in %q", want, got)
		}
	}
}

func TestAVolumeCannotFollowFromAZoneWithoutNodes(t *testing.T) {
	objects := append(pods("StatefulSet", "db", "ba", sample.Set(settings.PreferZones, "a"), sample.Set(settings.ReturnAfter, "10m"), sample.Claim("data")),
		&v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data"}, Spec: v1.PersistentVolumeClaimSpec{VolumeName: "disk"}},
		&v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "disk", Labels: sample.Map(sample.Zone + "=d")}})
	if got := show(t, false, labels.Everything(), objects...); !strings.Contains(got, "stays: its volume cannot follow") {
		t.Error(got)
	}
}

func TestAClosingThatCannotBeReadIsNoted(t *testing.T) {
	closing := (&outages.Closing{Zone: "c", ZoneLabels: zones.Labels{sample.Zone}}).Lease("records")
	closing.Annotations = nil
	if got := show(t, false, labels.Everything(), append(pods("ReplicaSet", "web", "abc"), closing)...); !strings.Contains(got, "Ignored: ") {
		t.Error(got)
	}
}
