package planner

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// Member is a gang's pending pod. It caches the planner's work, so reuse it until the pod's spec or settings change.
type Member struct {
	pod      *v1.Pod
	requests amounts
	shape    string
	// ownClaims is set if the pod names volumes or devices, so that where it fits says little about the others of its kind.
	ownClaims bool
}

// NewMember wraps a pod. It is cheap: the work is done in the first plan.
func NewMember(pod *v1.Pod) *Member { return &Member{pod: pod} }

func (m *Member) prepare(ctx context.Context, profile upstream.Profile) {
	if m.shape != "" {
		return
	}
	m.pod = new(*m.pod)
	m.pod.Status.NominatedNodeName = "" // kube-scheduler would try that node first.
	m.requests = requestsOf(m.pod)
	spec := &m.pod.Spec
	if m.shape = upstream.NewFilterShaper(profile).Shape(ctx, m.pod); m.shape == "" {
		m.shape = fmt.Sprint(m.requests, upstream.GetHostPorts(m.pod), (&v1.PodSpec{NodeSelector: spec.NodeSelector, Tolerations: spec.Tolerations, Priority: spec.Priority}).String())
	}
	m.ownClaims = slices.ContainsFunc(spec.Volumes, func(volume v1.Volume) bool { return volume.PersistentVolumeClaim != nil || volume.Ephemeral != nil })
	var templates []string
	for _, claim := range spec.ResourceClaims {
		m.ownClaims, templates = m.ownClaims || claim.ResourceClaimName != nil, append(templates, ptr.Deref(claim.ResourceClaimTemplateName, ""))
	}
	selector, selects := m.pod.Annotations[settings.NodeSelector.Key()]
	m.shape += fmt.Sprintln(spec.SchedulerName, selects, selector, m.ownClaims, templates, spec.Affinity.String(), len(spec.TopologySpreadConstraints), zones.HasHardSpread(m.pod))
}

// DependsOnOtherPods reports whether placing other pods can make this one fit, through its pod affinity or its hard topology spread.
func DependsOnOtherPods(pod *v1.Pod) bool {
	return zones.HasHardSpread(pod) || len(fwk.GetPodAffinityTerms(pod.Spec.Affinity)) > 0
}

func hasAntiAffinity(pod *v1.Pod) bool {
	return len(fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity)) > 0
}

// kind is a set of members that the local filters treat alike.
type kind struct {
	*Member
	counter
	profile upstream.Profile
	route   scope.Route
	// count is its number of members, and index its position in run.kinds.
	count, index int
	// dependent is set if it DependsOnOtherPods.
	dependent bool
	// devices are the extended resources that DRA may serve. They are found for each plan, since that can change while a gang waits.
	devices []v1.ResourceName
	// size is the sum, over resources, of one member's request as a fraction of the whole gang's.
	size float64
}

// looksBeyondItsNode reports whether more than a node and its pods may decide if the kind fits there.
func (k *kind) looksBeyondItsNode() bool {
	return k.dependent || k.ownClaims || len(k.devices)+len(k.pod.Spec.ResourceClaims) > 0 || hasAntiAffinity(k.pod)
}

func (k *kind) servedByDRA(name v1.ResourceName) bool {
	devices := k.profile.SharedDRAManager()
	return upstream.IsDRAExtendedResourceName(name) && devices != nil && devices.DeviceClassResolver() != nil && devices.DeviceClassResolver().GetDeviceClass(name) != nil
}

// member is a Member in one plan.
type member struct {
	*Member
	kind     *kind
	together scope.GangSettings
}

// run is the state of one call of Planner.Plan.
type run struct {
	Request
	session
	planner *Planner

	// members are sorted smallest first, and kinds largest first.
	members []*member
	kinds   []*kind
	// A plan has at least need members, and at most want. A plan with victims has evictFor.
	need, want, evictFor int
	total                amounts
	// priority is the lowest among the members, so that none is ever another's victim.
	priority int32
	preempts bool
	changes  time.Time

	// sharesGroup is set if all members are of one group-by group. packing is their pack-by.
	sharesGroup bool
	packing     scope.Packing
	// hierarchies are in the order in which they are tried. loosest is the one that constrains the gang least.
	hierarchies []*hierarchy
	loosest     *hierarchy
	later       *laterRoom
	// zones returns the zones that have nodes, and leadState the PreFilter state of the largest kind, or nil. Each is worked out once, if at all.
	zones     func() sets.Set[string]
	leadState func() fwk.CycleState
	// needsEvictions is set if a plan with victims was found, which Request.NoEvictions forbids.
	needsEvictions bool
}

// setUp sorts the members into kinds, and builds the hierarchies. It returns a gap if there is nothing to search.
func (r *run) setUp() *Gap {
	if len(r.sim.Nodes()) == 0 {
		return r.plainGap("does not fit: the cluster has no nodes")
	}
	r.total, r.priority, r.preempts = amounts{}, corev1helpers.PodPriority(r.Pending[0].pod), true
	for _, pod := range r.Bound {
		r.priority = min(r.priority, corev1helpers.PodPriority(pod))
	}
	kinds := map[string]*kind{}
	for _, pending := range r.Pending {
		if !r.ok(r.addMember(pending, kinds)) {
			return r.timedOut()
		}
	}
	var packer *member
	for _, m := range r.members {
		if len(m.together.Keys) == 0 {
			continue
		}
		packer, r.packing = cmp.Or(packer, m), m.together.Packing
		if !slices.Equal(packer.together.Keys, m.together.Keys) || packer.together.Anywhere != m.together.Anywhere {
			return r.plainGap(fmt.Sprintf("has members whose %s differs: %s and %s", settings.PackBy.Key(), message.Quote(packer.pod.Name), message.Quote(m.pod.Name)))
		}
	}
	r.sortBySize()
	r.setGoals()
	r.layOut()
	r.later = r.newLaterRoom()
	r.zones = sync.OnceValue(func() sets.Set[string] {
		zones := sets.New[string]()
		for node := range r.nodesIn(r.loosest.root) {
			zones.Insert(r.kinds[0].route.Label.Of(node.Node()))
		}
		return zones.Delete("")
	})
	r.leadState = sync.OnceValue(func() fwk.CycleState { return r.prefilter(r.kinds[0].pod, cycle.Limits{}) })
	return nil
}

func (r *run) addMember(m *Member, kinds map[string]*kind) error {
	profile := r.sim.Profile(m.pod.Spec.SchedulerName)
	if profile == nil {
		return fmt.Errorf("there is no profile %q", m.pod.Spec.SchedulerName)
	}
	m.prepare(r.ctx, profile)
	r.sim.IgnoreNomination(m.pod.UID)
	route, _ := r.sim.Route(r.ctx, profile.ProfileName(), m.pod)
	key := m.shape + "\n" + route.Open.Key() + "\n" + route.Gang.Group
	k := kinds[key]
	if k == nil {
		k = &kind{Member: m, profile: profile, route: route, dependent: DependsOnOtherPods(m.pod)}
		k.devices = slices.DeleteFunc(m.requests.names(), func(name v1.ResourceName) bool { return !k.servedByDRA(name) })
		kinds[key], r.kinds = k, append(r.kinds, k)
		_, preempts := upstream.PreempterOf(profile)
		r.preempts = r.preempts && preempts
	}
	k.count++
	r.members = append(r.members, &member{m, k, route.Gang})
	r.total.add(m.requests, 1)
	r.priority = min(r.priority, corev1helpers.PodPriority(m.pod))
	r.preempts = r.preempts && ptr.Deref(m.pod.Spec.PreemptionPolicy, "") != v1.PreemptNever
	if changes := route.Gang.HoldOutEnds; changes.After(r.sim.Now()) && (r.changes.IsZero() || changes.Before(r.changes)) {
		r.changes = changes
	}
	return nil
}

func (r *run) sortBySize() {
	for _, k := range r.kinds {
		for _, name := range k.requests.names() {
			k.size += k.requests[name] / r.total[name]
		}
	}
	slices.SortStableFunc(r.kinds, func(a, b *kind) int { return cmp.Compare(b.size, a.size) })
	for i, k := range r.kinds {
		k.index = i
		k.counter = r.newCounter(k)
	}
	slices.SortStableFunc(r.members, func(a, b *member) int {
		return cmp.Or(cmp.Compare(a.kind.size, b.kind.size), cmp.Compare(a.together.Ordinal, b.together.Ordinal))
	})
}

// setGoals sets need, want and evictFor. A gang that has started takes any free room, but evicts only if all its missing members then fit.
func (r *run) setGoals() {
	switch lacking := r.Lacking(); {
	case lacking <= 0:
		r.need, r.want, r.evictFor = 1, len(r.members), 1
	case len(r.Bound) > 0:
		r.need, r.want, r.evictFor = 1, min(lacking, len(r.members)), min(lacking, len(r.members))
	default:
		r.need, r.want, r.evictFor = lacking, max(len(r.members), lacking), lacking
	}
}

// order returns the members in the order in which to try them. The smallest goal members come first: the largest of them
// at the front, and the dependent ones last. The other members follow as substitutes.
func (r *run) order(goal int) []*member {
	order, chosen := slices.Clone(r.members), min(goal, len(r.members))
	// Group by kind, since each change of kind costs a pass over the nodes. Dependent members may need each other, so they stay interleaved.
	byKind := func(a, b *member) int {
		if a.kind.dependent && b.kind.dependent {
			return 0
		}
		return cmp.Or(compareBools(a.kind.dependent, b.kind.dependent), cmp.Compare(a.kind.index, b.kind.index))
	}
	slices.SortStableFunc(order[:chosen], func(a, b *member) int { return cmp.Or(byKind(a, b), cmp.Compare(b.kind.size, a.kind.size)) })
	slices.SortStableFunc(order[chosen:], func(a, b *member) int { return cmp.Or(cmp.Compare(a.kind.size, b.kind.size), byKind(a, b)) })
	return order
}

// compareBools puts false first.
func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
