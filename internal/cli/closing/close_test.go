package closing

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/outages"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

var (
	now        = time.Date(2026, 1, 2, 3, 4, 0, 0, time.UTC)
	zoneLabels = zones.Labels{sample.Zone}
)

func record(zone string, version int, until time.Time) *coordinationv1.Lease {
	closing := outages.Closing{Zone: zone, ZoneLabels: zoneLabels, Since: now.Add(-time.Hour), Until: until, UID: types.UID(zone), ResourceVersion: strconv.Itoa(version)}
	return closing.Lease("records")
}

// newClient has a node in each of the zones a, b and c, and a leader Lease that nobody holds. It stores a new Lease at version 10.
func newClient(down string, objects ...runtime.Object) *fake.Clientset {
	for _, zone := range []string{"a", "b", "c"} {
		node := sample.Node(zone+"1", zone)
		node.Spec.Unschedulable = strings.Contains(down, zone)
		objects = append(objects, node)
	}
	client := fake.NewSimpleClientset(append(objects, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "records", Name: "zone-scheduler"}})...)
	client.PrependReactor("create", "leases", func(action clienttesting.Action) (bool, runtime.Object, error) {
		action.(clienttesting.CreateAction).GetObject().(*coordinationv1.Lease).ResourceVersion = "10"
		return false, nil, nil
	})
	return client
}

func closeZone(t *testing.T, client *fake.Clientset, zone string) (*Report, error) {
	t.Helper()
	config, err := setup.Defaults("a test")
	if err != nil {
		t.Fatal(err)
	}
	c := reader.New(t.Context(), client, "records")
	report, err := Close(t.Context(), c, config, Request{Zone: zone, Labels: zoneLabels, AllowEmpty: true}, now)
	if err == nil {
		report.ListPods(t.Context(), c, config, "shop")
	}
	return report, err
}

func isClosed(t *testing.T, client *fake.Clientset, zone string) bool {
	t.Helper()
	closings, err := reader.New(t.Context(), client, "records").Closings(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return closings.Of(zone, sample.Zone, now) != nil
}

func TestTheLastZoneStaysOpen(t *testing.T) {
	for name, c := range map[string]struct {
		closed, expired, down, zone string
		refused                     bool
	}{
		"one is left":                      {closed: "a", zone: "c"},
		"the others are closed":            {closed: "ab", zone: "c", refused: true},
		"a closing has expired":            {closed: "a", expired: "b", zone: "c"},
		"its own has expired":              {closed: "ab", expired: "c", zone: "c", refused: true},
		"it is closed anew":                {expired: "c", zone: "c"},
		"the others are closed or down":    {closed: "a", down: "b", zone: "c", refused: true},
		"it is down like the other":        {closed: "a", down: "bc", zone: "c"},
		"it is down, the others closed":    {closed: "ab", down: "c", zone: "c", refused: true},
		"all are down, so none is":         {down: "abc", zone: "c"},
		"closed before the others fell":    {closed: "c", down: "ab", zone: "c"},
		"an empty zone takes nothing away": {closed: "a", down: "bc", zone: "d"},
	} {
		var objects []runtime.Object
		for _, zone := range c.closed {
			objects = append(objects, record(string(zone), 1, time.Time{}))
		}
		for _, zone := range c.expired {
			objects = append(objects, record(string(zone), 1, now))
		}
		client := newClient(c.down, objects...)
		if _, err := closeZone(t, client, c.zone); errors.Is(err, reader.ErrRefused) != c.refused || isClosed(t, client, c.zone) == c.refused {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestTheLaterOfTwoClosingsGivesWay(t *testing.T) {
	for otherVersion, givesWay := range map[int]bool{9: true, 11: false} {
		client := newClient("", record("a", 1, time.Time{}))
		client.PrependReactor("create", "leases", func(clienttesting.Action) (bool, runtime.Object, error) {
			return false, nil, client.Tracker().Add(record("b", otherVersion, time.Time{}))
		})
		if _, err := closeZone(t, client, "c"); errors.Is(err, reader.ErrRefused) != givesWay || isClosed(t, client, "c") == givesWay {
			t.Errorf("with a rival at version %d: got %v", otherVersion, err)
		}
	}
}

func TestALaterReleasesRecordIsNotOverwritten(t *testing.T) {
	later := record("c", 1, time.Time{})
	later.Annotations[settings.Prefix+"format"] = "2"
	if _, err := closeZone(t, newClient("", later), "c"); err == nil || !strings.Contains(err.Error(), "kubectl zone open "+later.Name) {
		t.Errorf("got %v", err)
	}
}

func TestAFailureToListPodsLeavesTheZoneClosed(t *testing.T) {
	client := newClient("")
	client.PrependReactor("list", "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("overloaded") })
	report, err := closeZone(t, client, "c")
	if err != nil || report.Pods != nil || !strings.Contains(fmt.Sprint(report.Notes), "overloaded") || !isClosed(t, client, "c") {
		t.Errorf("got %+v, %v", report, err)
	}
}

func TestNoAllClearForWhatIsHidden(t *testing.T) {
	for _, hidden := range []string{"", "pods", "namespaces", "persistentvolumes", "statefulsets"} {
		client := newClient("")
		client.PrependReactor("list", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
			resource := action.GetResource().GroupResource()
			return resource.Resource == hidden && action.GetNamespace() == "", nil, apierrors.NewForbidden(resource, "", errors.New("a test"))
		})
		report, err := closeZone(t, client, "c")
		if err != nil {
			t.Fatal(err)
		}
		var out bytes.Buffer
		report.Print(output.NewPrinter(&out))
		if clear := hidden == ""; report.Pods.Complete != clear || strings.Contains(out.String(), "No pod waits") != clear || !strings.Contains(out.String(), hidden) {
			t.Errorf("with %q hidden:\n%s", hidden, &out)
		}
	}
}

func TestWhichPodsAreListed(t *testing.T) {
	const waits, resolved, neither = "waits", "resolved", ""
	set, inC, foreign := sample.Set, sample.OnNode("c1"), sample.Scheduler(v1.DefaultSchedulerName)
	onlyC, never := set(settings.Zones, "c"), set(settings.FallbackAfter, "never")
	stateful, replica := sample.OwnedBy("apps/v1", "StatefulSet"), sample.OwnedBy("apps/v1", "ReplicaSet")
	byOrdinal := sample.All(stateful, set(settings.ZoneByOrdinal, "a,c"), set(settings.OrdinalFrom, "example.com/id"), sample.Annotation("example.com/id", "1"))
	terminating := func(pod *v1.Pod) { pod.DeletionTimestamp = new(metav1.NewTime(now)) }
	for name, c := range map[string]struct {
		pod       sample.Option
		namespace []string
		want      string
	}{
		"a pin's default":                     {pod: sample.All(byOrdinal, inC), want: neither},
		"a pin that says never":               {pod: sample.All(byOrdinal, inC, never), want: waits},
		"a never that is less specific":       {pod: sample.All(byOrdinal, inC), namespace: []string{"fallback-after=never"}, want: neither},
		"a group that says never":             {pod: sample.All(sample.Group("1"), inC, never), want: waits},
		"a Namespace's zones":                 {pod: inC, namespace: []string{"zones=c"}, want: waits},
		"a new volume":                        {pod: sample.All(byOrdinal, sample.Claim("new")), want: waits},
		"a new volume under shares":           {pod: sample.All(stateful, set(settings.Spread, "c=9,a"), sample.Claim("new")), want: waits},
		"a new volume that may go":            {pod: sample.All(byOrdinal, sample.Claim("new"), set(settings.FallbackAfter, "1h")), want: neither},
		"a firm share elsewhere":              {pod: sample.All(replica, set(settings.Spread, "a=9,c"), never, inC), want: neither},
		"a DaemonSet's":                       {pod: sample.All(sample.OwnedBy("apps/v1", "DaemonSet"), onlyC, sample.RequireZones("c")), want: neither},
		"replaced already":                    {pod: sample.All(replica, onlyC, inC, terminating), want: neither},
		"replaced once it has gone":           {pod: sample.All(stateful, onlyC, inC, terminating), want: waits},
		"another scheduler's":                 {pod: sample.All(foreign, onlyC, inC), want: neither},
		"another scheduler's, once gated":     {pod: sample.All(foreign, onlyC, inC, sample.RequireZones("c")), want: waits},
		"requires it":                         {pod: sample.RequireZones("c"), want: resolved},
		"requires it or another":              {pod: sample.All(foreign, sample.RequireZones("c"), sample.RequireZones("a")), want: neither},
		"another scheduler's that prefers it": {pod: sample.All(foreign, sample.PreferNodes(100, sample.Zone, "c")), want: resolved},
		"ours that prefers it":                {pod: sample.PreferNodes(100, sample.Zone, "c"), want: neither},
	} {
		pod, namespace := sample.Pod("web", c.pod), sample.Namespace(c.namespace...)
		pod.Namespace, pod.UID, namespace.Name = "shop", "web", "shop"
		report, err := closeZone(t, newClient("", pod, namespace), "c")
		if err != nil || report.Pods == nil {
			t.Fatal(name, report, err)
		}
		got := strings.Repeat(waits, len(report.Pods.Waiting)) + strings.Repeat(resolved, len(report.Pods.Resolved))
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAPodThatWaitsForAnotherShareIsNotListed(t *testing.T) {
	var objects []runtime.Object
	for _, node := range []string{"", "b1", "c1"} {
		pod := sample.Pod("web-"+node, sample.OnNode(node), sample.OwnedBy("apps/v1", "ReplicaSet"), sample.Set(settings.Spread, "a=2,b=2,c=3"), sample.Set(settings.FallbackAfter, "never"))
		pod.Namespace, pod.UID = "shop", types.UID(pod.Name)
		objects = append(objects, pod)
	}
	report, err := closeZone(t, newClient("", objects...), "c")
	if err != nil || len(report.Pods.Waiting) != 1 || report.Pods.Waiting[0].Name != "web-c1" {
		t.Errorf("got %+v, %v", report.Pods, err)
	}
}

func TestALongListIsCutShortInText(t *testing.T) {
	report := &Report{Zone: "c", Pods: &Pods{Waiting: slices.Repeat([]Waiting{{Namespace: "shop", Name: "web", Reason: "why"}}, 150)}}
	var out bytes.Buffer
	report.Print(output.NewPrinter(&out))
	if text := out.String(); strings.Count(text, "shop/web") != 100 || !strings.Contains(text, "(150)") || !strings.Contains(text, "and 50 more") {
		t.Error(text)
	}
}
