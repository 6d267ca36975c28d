package homes

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/zone-scheduler/zone-scheduler/internal/assembly/offline"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/placement"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func randomCluster(r sample.Random, labels zones.Labels, now time.Time) []runtime.Object {
	anyZone := func() string { return r.Text("a", "b", "c") }
	record := groups.Record{Group: zones.Group{Namespace: "shop", Key: "run", Value: "1"}, ZoneLabels: labels, Zone: anyZone(), TTL: time.Hour, Moved: r.OneIn(2), UID: "record"}
	objects := []runtime.Object{&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}, record.Lease("records")}
	for _, zone := range []string{"a", "b", "c"} {
		node := sample.Node(zone+"1", zone)
		node.Spec.Unschedulable = r.OneIn(4)
		inZone := sample.Pod("", sample.RequireZones(zone)).Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		objects = append(objects, node,
			&v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: zone}, Spec: v1.PersistentVolumeSpec{NodeAffinity: &v1.VolumeNodeAffinity{Required: inZone}}},
			&v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: zone}, Spec: v1.PersistentVolumeClaimSpec{VolumeName: zone}})
	}
	for i := range 40 {
		home := []sample.Option{sample.Group(r.Text("1", "2", "3")), sample.Set(settings.PreferZones, anyZone()), sample.Set(settings.ZoneByOrdinal, "a,b,c")}[r.IntN(3)]
		pod := sample.Pod(fmt.Sprint("pod-", i), home, sample.Set(settings.OrdinalFrom, zones.FromName), sample.OwnedBy("apps/v1", r.Text("ReplicaSet", "StatefulSet", "StatefulSet", "DaemonSet")),
			sample.Set(settings.FallbackAfter, r.Text("", "never", "outage", "1h", "0s")),
			r.Options(3, sample.Set(settings.Zones, r.Text("c", "a,c", "a,b")), sample.Claim(r.Text("a", "b", "c", "new")), sample.OnNode(anyZone()+"1")))
		pod.Namespace, pod.UID, pod.CreationTimestamp = "shop", types.UID(pod.Name), metav1.NewTime(now)
		objects = append(objects, pod)
	}
	return objects
}

// withoutChoice drops what a group's other waiting members have a say in.
func withoutChoice(plan zones.Plan) zones.Plan {
	plan.Home, plan.HomeFrom, plan.Order, plan.Open, plan.Changes = "", settings.Value{}, nil, zones.Plan{}.Open, time.Time{}
	return plan
}

func TestDecideAgreesWithTheSimulator(t *testing.T) {
	config, err := setup.Defaults("a test")
	if err != nil {
		t.Fatal(err)
	}
	now, profile := time.Now(), config.Profiles[0]
	closing := &outages.Closing{Zone: "c", ZoneLabels: profile.Zones.Labels, Since: now}
	waiting, fellBack := 0, 0
	for seed := range 8 {
		objects := append(randomCluster(sample.NewRandom(seed), profile.Zones.Labels, now), closing.Lease("records"))
		survey, err := Read(t.Context(), cluster.New(t.Context(), fake.NewSimpleClientset(objects...), "records"), config, "", cluster.Closings{Readable: []*outages.Closing{closing}}, now)
		if err != nil {
			t.Fatal(err)
		}
		simulator, err := offline.New(t.Context(), offline.Cluster{Objects: objects, Config: config.Scheduler, RecordNamespace: "records"}, clocktesting.NewFakePassiveClock(now))
		if err != nil {
			t.Fatal(err)
		}
		err = simulator.Run(t.Context(), func(sim *simulate.Simulation) error {
			for _, pod := range survey.Pods {
				got, want := survey.Decide(pod), placement.Decide(t.Context(), sim, profile.Name, pod)
				if got == nil || want.Rules == nil {
					if got != nil || want.Rules != nil {
						t.Errorf("seed %d, %s: got %+v, want %+v", seed, pod.Name, got, want)
					}
					continue
				}
				waitsToo := func(member *v1.Pod) bool { return member != pod && member.Spec.NodeName == "" }
				if got.Plan.Gathers() && slices.ContainsFunc(survey.Members(*got.Rules.Group), waitsToo) {
					got.Plan, want.Plan = withoutChoice(got.Plan), withoutChoice(want.Plan)
				}
				if fmt.Sprint(got.Plan, got.Refusal) != fmt.Sprint(want.Plan, want.Refusal) {
					t.Errorf("seed %d, %s: got %+v, %v\nwant %+v, %v", seed, pod.Name, got.Plan, got.Refusal, want.Plan, want.Refusal)
				}
				if _, closed := errors.AsType[*zones.ClosedError](got.Refusal); closed {
					waiting++
				} else if got.Plan.FallsBack {
					fellBack++
				}
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if waiting < 20 || fellBack == 0 {
		t.Errorf("only %d pods wait, and %d take refuge", waiting, fellBack)
	}
}
