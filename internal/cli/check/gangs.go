package check

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// gang is what the files' templates give one PodGroup.
type gang struct {
	// ours is set if a member is this scheduler's. Other schedulers read the same PodGroups by rules of their own.
	ours bool
	// defined is set once the PodGroup has been found in the files.
	defined bool
	// pods is how many exist at once. It is math.MaxInt32 where the files cannot tell.
	pods int64
	// packBy is that of the first member that has its own, and packer names that member's object.
	packBy []string
	packer string
	// ordered are its StatefulSets that make one pod at a time.
	ordered []subject
}

// checkMember counts a template's pods for their PodGroup, and reports what keeps them from joining it.
func (p *pods) checkMember() {
	name, member := podgroups.Of(p.pod)
	ours, labelsPath := p.setup().Serves(p.pod.Spec.SchedulerName), p.template.MetadataPath.Child("labels")
	if !member {
		if ours && p.annotations[podgroups.Label] != "" {
			p.addf(Error, p.path.Key(podgroups.Label), "as an annotation this makes no gang: move it to %s", labelsPath)
		}
		return
	}
	name.Namespace = cmp.Or(name.Namespace, p.Namespace)
	g := cmp.Or(p.gangs[name], &gang{})
	count, known := p.template.Replicas()
	if !known {
		count = math.MaxInt32
	} else if ours && count > 1 && p.template.StartsInOrder() {
		count, g.ordered = 1, append(g.ordered, p.subject)
	}
	p.gangs[name], g.ours, g.pods = g, g.ours || ours, min(g.pods+min(count, math.MaxInt32), math.MaxInt32)
	if !ours {
		return
	}
	// The API server checks the name in spec.schedulingGroup, and an operator may fill in a placeholder.
	if !name.Native && !p.template.Custom && len(validation.IsDNS1123Subdomain(name.Name)) > 0 {
		p.addf(Error, labelsPath.Key(podgroups.Label), `no PodGroup can be named %s, so the pod would wait for ever: use lower-case letters, digits, "-" and "."`, message.Quote(name.Name))
	}
	switch keys := settings.SplitList(p.own(settings.PackBy)); {
	case len(keys) == 0:
	case g.packBy == nil:
		g.packBy, g.packer = keys, p.String()
	case !slices.Equal(keys, g.packBy):
		p.settingf(Error, settings.PackBy, "it differs from that of %s, in the same PodGroup %s: a gang waits until its members agree", g.packer, message.Quote(name.Name))
	}
}

// checkPodGroups comes after all templates, since a PodGroup is judged by its members.
func (c *checker) checkPodGroups(objects []*manifest.Object) {
	var unused []subject
	for _, object := range objects {
		name, isPodGroup := object.PodGroupName()
		name.Namespace = cmp.Or(name.Namespace, c.Namespace)
		switch s, g := (subject{c, object}), c.gangs[name]; {
		case resembles(s.GetKind(), "PodGroup") && s.GroupVersionKind().Group == podgroups.Resource(name.Native).Group:
			s.addf(Error, field.NewPath("kind"), "there is no kind %s; did you mean PodGroup?", message.Quote(s.GetKind()))
		case isPodGroup && g == nil:
			unused = append(unused, s)
		case isPodGroup:
			if g.defined = true; g.ours && s.valid(s.CheckMinResources()) {
				s.checkPodGroup(name, g)
			}
		}
	}
	// Either alone may have its other half in the cluster. Together they look like a slip in a name.
	for _, name := range slices.SortedFunc(maps.Keys(c.gangs), func(a, b podgroups.Name) int { return cmp.Compare(a.String(), b.String()) }) {
		if g := c.gangs[name]; g.ours && !g.defined {
			g.reportOrdered(Warning, "its PodGroup, if that needs more than one of them,")
			for _, s := range unused {
				s.addf(Warning, field.NewPath("metadata", "name"), "no pod in the files names this PodGroup, and some name %s of %s, which is not in the files",
					message.Quote(name.String()), podgroups.Resource(name.Native).Group)
			}
			unused = nil
		}
	}
}

// checkPodGroup reports what would keep its members waiting.
func (s subject) checkPodGroup(name podgroups.Name, g *gang) {
	path := field.NewPath("spec")
	switch spec, err := podgroups.Parse(&s.Unstructured); {
	case err != nil && name.Native: // The scheduler may have a feature gate that its config does not show.
		s.addf(Warning, path, "%v", err)
	case err != nil:
		s.addf(Error, path, "%v", err)
	case len(g.ordered) > 0 && g.pods < int64(spec.MinMember):
		g.reportOrdered(Error, fmt.Sprintf("PodGroup %s, whose %s is %d,", message.Quote(name.Name), spec.MinField(), spec.MinMember))
	case g.pods > 0 && g.pods < int64(spec.MinMember):
		if name.Native {
			path = path.Child("schedulingPolicy", "gang")
		}
		s.addf(Warning, path.Child(spec.MinField()), "it is %d, and the files give the gang only %s at a time: none is bound unless others join them", spec.MinMember, output.Count(int(g.pods), "pod"))
	}
}

func (g *gang) reportOrdered(severity Severity, podGroup string) {
	for _, s := range g.ordered {
		s.addf(severity, field.NewPath("spec", "podManagementPolicy"),
			"with OrderedReady each pod is made once the one before it is ready, and %s binds none until the others exist, so they wait for ever: set it to Parallel", podGroup)
	}
}
