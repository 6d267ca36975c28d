package drill

import (
	v1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
)

// gang is a PodGroup that was read, or that a pod refers to.
type gang struct {
	podgroups.Name
	// spec is the zero value if the PodGroup was not read, or cannot be used.
	spec podgroups.Spec
	// unusable is set if the PodGroup is missing or invalid. This scheduler then keeps all of its members waiting.
	unusable error
	// bound counts the members that have a node before the outage.
	bound int
}

func (w *world) findGangs() {
	w.gangs = map[podgroups.Name]*gang{}
	read := func(object cluster.Object, native bool) {
		g := &gang{Name: podgroups.Name{Namespace: object.GetNamespace(), Name: object.GetName(), Native: native}}
		var written unstructured.Unstructured
		if written.Object, g.unusable = runtime.DefaultUnstructuredConverter.ToUnstructured(object); g.unusable == nil {
			if native { // The items of a list have no apiVersion, which Parse needs.
				written.SetAPIVersion(schedulingv1beta1.SchemeGroupVersion.String())
			}
			g.spec, g.unusable = podgroups.Parse(&written)
		}
		w.gangs[g.Name] = g
	}
	for _, group := range w.snapshot.PodGroups {
		read(group, false)
	}
	for _, group := range cluster.NativePodGroups.In(w.snapshot.Copy) {
		read(group, true)
	}
	for _, pod := range w.bound {
		if g := w.gangOf(pod); g != nil {
			g.bound++
		}
	}
}

// gangOf returns nil for a pod that has no PodGroup, or one that its scheduler ignores.
func (w *world) gangOf(pod *v1.Pod) *gang {
	name, member := podgroups.Of(pod)
	if !member || !name.Native && schedulerOf(pod) == v1.DefaultSchedulerName && !w.plansGangs(pod) {
		return nil
	}
	if w.gangs[name] == nil {
		g := &gang{Name: name}
		// The PodGroup is missing only if its kind was read, or its CRD is absent. The native kind may be served in a version unknown here.
		if gap := w.snapshot.Gap(g.resource()); gap == nil || gap.Cause == cluster.NotServed && !name.Native {
			g.unusable = name.Missing()
		}
		w.gangs[name] = g
	}
	return w.gangs[name]
}

// plansGangs reports whether the pod's scheduler is this one, with ZonePlacement enabled, which plans gangs.
func (w *world) plansGangs(pod *v1.Pod) bool {
	return w.setup.Serves(schedulerOf(pod)) && w.setup.ProfileFor(schedulerOf(pod)).Zones != nil
}

func (g *gang) resource() string {
	if g.Native {
		return cluster.NativePodGroups.Resource()
	}
	return cluster.PodGroupsResource
}

// trivial reports whether the members can be placed like any pod. g may be nil.
func (g *gang) trivial() bool { return g == nil || g.spec.MinMember == 1 && !g.confines() }

// confines reports whether the PodGroup has a topology key or minResources, and so needs more than a node for each member.
func (g *gang) confines() bool { return g.spec.TopologyKey != "" || len(g.spec.MinResources) > 0 }

// specOf returns the gang's spec, or an assumed one if none was read. finished is how many members are assumed to have succeeded.
func (w *world) specOf(g *gang) (spec podgroups.Spec, finished int) {
	if g.spec.MinMember == 0 {
		w.noteMissing(g.resource(), "a gang is taken to need all of its pods")
		return podgroups.Spec{Native: g.Native, MinMember: g.bound}, 0
	}
	if finished = max(g.spec.MinMember-g.bound, 0); finished > 0 {
		w.caveats.Insert("Where a gang runs fewer pods than its minimum, the others are taken to have succeeded, and to count.")
	}
	return g.spec, finished
}
