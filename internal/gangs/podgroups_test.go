package gangs

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

var custom = podgroups.Resources(false)[0]

// server has PodGroups of every kind and version, but answers only for the one that it serves.
type server struct {
	*dynamicfake.FakeDynamicClient
	t      *testing.T
	served atomic.Pointer[schema.GroupVersionResource]
}

// watchPodGroups gives the desk its real sources. Lists of a resource that is not served fail with refusal.
func (d desk) watchPodGroups(served schema.GroupVersionResource, refusal error) *server {
	kinds := map[schema.GroupVersionResource]string{custom: "PodGroupList"}
	for _, resource := range podgroups.Resources(true) {
		kinds[resource] = "PodGroupList"
	}
	s := &server{FakeDynamicClient: dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), kinds), t: d.t}
	s.served.Store(&served)
	s.PrependReactor("list", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		return action.GetResource() != *s.served.Load(), nil, refusal
	})
	d.learn, d.sources = d.lookUp, map[bool]*source{false: d.newSource(s, false), true: d.newSource(s, true)}
	d.jobs = newJobTimes(d.ctx, d.client, d.succeededChanged)
	for _, source := range d.sources {
		go source.run(d.ctx)
	}
	synctest.Wait()
	return s
}

// apply replaces the PodGroup "g" with one that has these fields in JSON, or deletes it.
func (s *server) apply(fields string) {
	resource, group := *s.served.Load(), &unstructured.Unstructured{}
	var err error
	if fields == "" {
		err = s.Tracker().Delete(resource, "ns", "g")
	} else {
		must(s.t, group.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion": %q, "kind": "PodGroup", "metadata": {"namespace": "ns", "name": "g", "creationTimestamp": "2000-01-01T00:00:00Z"}, %s}`, resource.GroupVersion(), fields)))
		if err = s.Tracker().Update(resource, group, "ns"); apierrors.IsNotFound(err) {
			err = s.Tracker().Create(resource, group, "ns")
		}
	}
	must(s.t, err)
	synctest.Wait()
}

var errNotServed = apierrors.NewNotFound(custom.GroupResource(), "")

// expect checks the only gang's phase, and what a member would hear.
func (d desk) expect(want phase, reason string) {
	d.t.Helper()
	synctest.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	g, mem := d.find("a")
	if got := fmt.Sprint(g.turnOf(mem).Refusal); g.phase != want || !strings.Contains(got, reason) {
		d.t.Errorf("it is %s with %q, want %s with %q", g.phase, got, want, reason)
	}
}

func TestAGangFollowsItsPodGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t)
		s := d.watchPodGroups(custom, errNotServed)
		d.put(podNamed("a", sample.Gang("g")))
		d.expect(gathering, "does not exist")
		s.apply(`"spec": {"minMember": 2}`)
		d.expect(gathering, "minMember of 2")
		s.apply(`"spec": {"minMember": "many"}`)
		d.expect(gathering, "cannot be used")
		s.apply(`"spec": {"minMember": 1}`)
		d.expect(waiting, "")
		revision := d.state("g").revision
		if s.apply(`"spec": {"minMember": 1}, "status": {"phase": "Pending"}`); d.state("g").revision != revision {
			t.Error("a change of its status voids its plan")
		}
		s.apply("")
		d.expect(gathering, "does not exist")
	})
}

func TestPodGroupsThatCannotBeReadYet(t *testing.T) {
	for reason, refusal := range map[string]error{
		"is not installed":       errNotServed,
		"may not list and watch": apierrors.NewForbidden(custom.GroupResource(), "", errInjected),
		"does not answer":        errInjected,
	} {
		t.Run(reason, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := newDesk(t)
				s := d.watchPodGroups(schema.GroupVersionResource{}, refusal)
				if time.Sleep(time.Minute); len(s.Actions()) != 1 {
					t.Errorf("with no pod that waits, it sent %v", s.Actions())
				}
				d.put(podNamed("a", sample.Gang("g")))
				d.expect(gathering, reason)
				s.served.Store(&custom)
				s.apply(`"spec": {"minMember": 1}`)
				time.Sleep(probeInterval)
				d.expect(waiting, "")
			})
		})
	}
}

func TestKubernetesOwnPodGroupsAreReadInAnyKnownVersion(t *testing.T) {
	for _, resource := range append(podgroups.Resources(true), custom) {
		t.Run(resource.Version, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := newDesk(t)
				d.watchPodGroups(resource, errNotServed).apply(`"spec": {"schedulingPolicy": {"gang": {"minCount": 2}}}`)
				if d.put(podNamed("a", sample.SchedulingGroup("g"))); resource == custom {
					d.expect(gathering, "in no version that this scheduler knows")
				} else {
					d.expect(gathering, "minCount of 2")
				}
			})
		})
	}
}
