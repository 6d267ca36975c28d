package drill_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/drill"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// written returns a workload's manifest, with more fields of its spec and of its pods' spec.
func written(kind, name, spec, pod string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {%s selector: {matchLabels: {app: %[2]s}},
 template: {metadata: {labels: {app: %[2]s}}, spec: {%[4]s containers: [{name: app, image: "busybox:new"}]}}}}`, kind, name, spec, pod)
}

const (
	hardSpread = `topologySpreadConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}],`
	onlyInC    = `{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: disk, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}, provisioner: example.com/disk,
 volumeBindingMode: WaitForFirstConsumer, allowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/zone, values: [c]}]}]}
---
`
	inZoneC = `nodeSelector: {topology.kubernetes.io/zone: c},`
)

func TestManifestsAreRolledOutFirst(t *testing.T) {
	const claims = `volumeClaimTemplates: [{metadata: {name: data}}],`
	for name, c := range map[string]struct{ apply, want string }{
		"a new image moves no pod":   {written("Deployment", "web", "", ""), "Deployment/web 3-2+2 Survives"},
		"nothing that places pods":   {"{apiVersion: batch/v1, kind: Job, metadata: {generateName: hook-}}", "Deployment/web 3-2+2 Survives"},
		"a hard spread":              {written("Deployment", "web", "", hardSpread), "Deployment/web 3-1+0 Degraded spread"},
		"a pin, and more replicas":   {written("Deployment", "web", "replicas: 5,", inZoneC), "Deployment/web 5-5+0 Down pin oneZone"},
		"fewer replicas":             {written("Deployment", "web", "replicas: 1,", ""), "Deployment/web 1-1+1 Interrupted oneZone"},
		"a new Deployment":           {written("Deployment", "api", "", inZoneC), "Deployment/api 1-1+0 Down pin oneZone"},
		"a new set gets its volumes": {written("StatefulSet", "db", "replicas: 3,"+claims, strings.ReplaceAll(hardSpread, "web", "db")), "StatefulSet/db 3-1+0 Degraded volume"},
		"a class that has one zone":  {onlyInC + written("StatefulSet", "db", "replicas: 3,"+claims, ""), "StatefulSet/db 3-3+0 Down volume oneZone"},
		"one claim for all pods": {onlyInC + "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}}\n---\n" +
			written("Deployment", "web", "", "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}],"), "Deployment/web 3-3+0 Down volume oneZone"},
		"a new budget": {`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {minAvailable: 2, selector: {}}}`,
			"Deployment/web 3-2+2 Survives budget"},
	} {
		t.Run(name, func(t *testing.T) {
			b := threeZones()
			b.deployment("web", "c1 c1 a1", stock())
			b.apply = c.apply
			if report := b.run(t, drill.Request{Zones: []string{"c"}}); summary(report.Zones[0])[0] != c.want || len(report.Unplaced) > 0 {
				t.Errorf("want %s first:\n%s", c.want, text(t, report))
			}
		})
	}
}

func TestAStatefulSetKeepsItsVolumesAndItsQuorum(t *testing.T) {
	b := threeZones()
	b.store("db", "c1 c1", "majority")
	b.apply = written("StatefulSet", "db", "replicas: 3, volumeClaimTemplates: [{metadata: {name: data}}],", strings.NewReplacer("web", "db", "DoNotSchedule", "ScheduleAnyway").Replace(hardSpread))
	b.wantWithoutC(t, "StatefulSet/db 3-2+0 Down volume quorum")
}

func TestOnlyANewStoreIsJudgedWhereNoVolumesWereRead(t *testing.T) {
	b := threeZones()
	b.edit = func(c *reader.Cluster) { withGap("persistentvolumeclaims")(c); withGap("persistentvolumes")(c) }
	b.apply = written("StatefulSet", "db", "replicas: 3, volumeClaimTemplates: [{metadata: {name: data}}],", strings.ReplaceAll(hardSpread, "web", "db"))
	b.wantWithoutC(t, "StatefulSet/db 3-1+0 Degraded volume")
	set, _ := b.statefulSet("db", "", stock())
	set.Spec.Replicas = new(int32(0))
	b.wantWithoutC(t, "StatefulSet/db 3-1+0 Degraded unknown")
}

func TestARolloutThatFindsNoNodeFails(t *testing.T) {
	b := threeZones()
	b.deployment("web", "a1 b1 c1", stock())
	b.apply = written("Deployment", "web", "", "nodeSelector: {pool: none},") + "\n---\n{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent}}"
	report := b.run(t, drill.Request{})
	if wantText(t, report, "Pending Deployment shop/web: 3 pods: it may use no node", `are not judged: "DaemonSet"`); report.Passes() {
		t.Error("it passes")
	} else if !b.run(t, drill.Request{Baseline: asBaseline(t, report)}).Passes() {
		t.Error("it fails against itself")
	}
}

func TestBadManifests(t *testing.T) {
	for want, apply := range map[string]string{
		"limit of 150000 pods":      written("Deployment", "web", "replicas: 2000000000,", ""),
		"-1 is negative":            written("Deployment", "web", "replicas: -1,", ""),
		"it must select the labels": strings.Replace(written("Deployment", "web", "", ""), "{app: web}", "{app: wbe}", 1),
		"needs apps/v1":             strings.Replace(written("Deployment", "web", "", ""), "apps/v1", "apps/v1beta1", 1) + "\n---\n" + written("StatefulSet", "db", "", ""),
		"the manifests are empty":   "# Nothing.",
	} {
		snapshot, config := threeZones().read(t)
		manifests, err := reader.ReadManifests(t.Context(), []string{"-"}, strings.NewReader(apply), namespace)
		if err == nil {
			_, err = drill.Run(t.Context(), snapshot, config, drill.Request{Apply: manifests})
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func asBaseline(t *testing.T, report *drill.Report) *drill.Report {
	t.Helper()
	var saved bytes.Buffer
	if err := output.JSON.Write(&saved, report); err != nil {
		t.Fatal(err)
	}
	baseline, err := drill.ReadBaseline(&saved)
	if err != nil {
		t.Fatal(err)
	}
	return baseline
}

func TestOnlyWhatIsNewOrWorseFailsAgainstABaseline(t *testing.T) {
	cluster := func(single string) *builder {
		b := threeZones()
		b.deployment("single", single, stock())
		b.deployment("web", "a1 b1 c1", stock(), sample.SpreadOver(sample.Zone, "app=web"))
		return b
	}
	baseline := asBaseline(t, cluster("a1").run(t, drill.Request{}))
	for name, c := range map[string]struct {
		apply  string
		failOn drill.Verdict
		want   []string
	}{
		"a pod has moved":             {},
		"more replicas, as they were": {apply: written("Deployment", "web", "replicas: 6,", hardSpread)},
		"a larger share is lost":      {apply: written("Deployment", "web", "replicas: 4,", hardSpread), want: []string{"web", "web", "web"}},
		"below the threshold":         {apply: written("Deployment", "web", "replicas: 4,", hardSpread), failOn: drill.Interrupted},
		"a worse verdict":             {apply: written("Deployment", "single", "", inZoneC), want: []string{"single"}},
		"a milder verdict, but a lost budget": {apply: written("Deployment", "single", "replicas: 3,", strings.ReplaceAll(hardSpread, "web", "single")) +
			"\n---\n{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: all}, spec: {minAvailable: 3, selector: {matchLabels: {app: single}}}}", want: []string{"single", "single", "single"}},
		"a new workload":               {apply: written("Deployment", "new", "", ""), want: []string{"new"}},
		"a budget that is now at risk": {apply: `{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {minAvailable: 3, selector: {matchLabels: {app: web}}}}`, want: []string{"web", "web", "web"}},
	} {
		b := cluster("b1")
		b.apply = c.apply
		report := b.run(t, drill.Request{Baseline: baseline, FailOn: c.failOn})
		var got []string
		for _, zone := range report.Zones {
			for _, w := range zone.Workloads {
				if w.Fails {
					got = append(got, w.Name)
				}
			}
		}
		if diff := cmp.Diff(c.want, got); diff != "" || report.Passes() != (len(got) == 0) {
			t.Errorf("%s: -want +got:\n%s\n%s", name, diff, text(t, report))
		}
	}
}

func TestARaceForRoomIsNoExcuseForNeedingMore(t *testing.T) {
	b := threeZones()
	b.deployment("full", "a1 b1 b1 b1", stock(), sample.CPU("1"))
	b.deployment("first", "c1", stock(), sample.CPU("2"))
	b.deployment("second", "c1", stock(), sample.CPU("2"))
	onlyC := drill.Request{Zones: []string{"c"}}
	baseline := b.run(t, onlyC)
	first, second := baseline.Zones[0].Workloads[0], baseline.Zones[0].Workloads[1]
	first.Ref, second.Ref = second.Ref, first.Ref
	if onlyC.Baseline = asBaseline(t, baseline); !b.run(t, onlyC).Passes() {
		t.Error("it fails since another workload has won the race")
	}
	b.pods("agent", ownedBy("apps/v1", "DaemonSet", "agent"), "a1", sample.CPU("2"))
	if b.run(t, onlyC).Passes() {
		t.Error("it passes though both now lose it")
	}
}

func TestAnotherFileIsNoBaseline(t *testing.T) {
	for _, content := range []string{"", "{}", "zones: []", `{"zones": [{"zone": "a"}]}`, `{"zones": [{"zone": "a", "workloads": [null]}]}`} {
		if _, err := drill.ReadBaseline(strings.NewReader(content)); err == nil || !strings.Contains(err.Error(), "drill -o json") {
			t.Errorf("%q: %v", content, err)
		}
	}
}
