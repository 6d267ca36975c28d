// Package selection matches nodes against a pod's spec.nodeSelector and node-selector setting, for the NodeSelector plugin.
package selection

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Args configures the NodeSelector plugin.
type Args struct {
	// Defaults is the `node-selector` of pods that get none from themselves or their Namespace.
	Defaults map[string]string `json:"defaults,omitempty"`
}

// Policy is validated Args.
type Policy struct{ defaults map[string]string }

// NewPolicy validates args, which were found at path.
func NewPolicy(args Args, path *field.Path) (*Policy, field.ErrorList) {
	return &Policy{args.Defaults}, settings.ValidateDefaults(settings.NodeSelectorPlugin, args.Defaults, path.Child("defaults"), func(in *settings.Reader) error {
		settings.Read(in, settings.NodeSelector, parseSetting)
		return in.Err
	})
}

// Sources returns where this plugin looks for a pod's settings.
func (p *Policy) Sources(pod *v1.Pod, namespace *v1.Namespace) settings.Sources {
	return settings.ForPlacement(pod, namespace, p.defaults)
}

// Rule is everything that a pod requires of node labels, apart from affinity.
type Rule struct {
	// FromSetting holds the requirements of the node-selector setting, which the pod's spec does not show.
	FromSetting   []labels.Requirement
	spec, setting *selector
}

// Rule reads a pod's spec.nodeSelector and its node-selector setting.
func (p *Policy) Rule(pod *v1.Pod, namespace *v1.Namespace) (*Rule, error) {
	in := p.Sources(pod, namespace).Reader()
	setting := settings.Read(in, settings.NodeSelector, parseSetting)
	if in.Err != nil {
		return nil, in.Err
	}
	fromSpec, _ := labels.SelectorFromValidatedSet(pod.Spec.NodeSelector).Requirements() // Sorted by key.
	return &Rule{FromSetting: setting.requirements, spec: newSelector(fromSpec, "spec.nodeSelector"), setting: setting}, nil
}

func parseSetting(value settings.Value) (*selector, error) {
	if value.Text == "" {
		return &selector{}, nil
	}
	// labels.Parse takes a NUL for the end of its input and would drop the rest.
	if strings.ContainsFunc(value.Text, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }) {
		return nil, value.Errorf("%s does not parse: it holds a control character", message.Quote(value.Text))
	}
	requirements, err := labels.ParseToRequirements(value.Text)
	if err != nil {
		return nil, value.Errorf("%s does not parse: %v", message.Quote(value.Text), err)
	}
	return newSelector(requirements, value.Origin()), nil
}

// Empty reports whether the rule admits every node.
func (r *Rule) Empty() bool { return len(r.spec.requirements)+len(r.setting.requirements) == 0 }

// Reject names a requirement that node fails, or returns "" if it passes.
func (r *Rule) Reject(node *v1.Node) string {
	return cmp.Or(r.spec.reject(node.Labels), r.setting.reject(node.Labels))
}

// Admits reports whether node passes.
func (r *Rule) Admits(node *v1.Node) bool { return r.Reject(node) == "" }

// Key is equal for two rules only if they refuse the same nodes, in the same words.
func (r *Rule) Key() string { return r.spec.text + ";" + r.setting.text + ";" + r.setting.origin }

// selector matches as labels.Requirements do, but tries only those that can fail on the node.
// A setting may hold a thousand requirements, and is tried on every node.
type selector struct {
	requirements []labels.Requirement
	text, origin string
	// needed indexes the requirements that fail if their key is absent, and byKey all of them.
	needed []int
	byKey  map[string][]int
	// reasons build each requirement's message on first use.
	reasons []func() string
}

func newSelector(requirements []labels.Requirement, origin string) *selector {
	s := &selector{requirements: requirements, text: labels.Requirements(requirements).String(), origin: origin, byKey: map[string][]int{}}
	for i, r := range requirements {
		s.byKey[r.Key()] = append(s.byKey[r.Key()], i)
		if !r.Matches(labels.Set{}) {
			s.needed = append(s.needed, i)
		}
		s.reasons = append(s.reasons, sync.OnceValue(func() string {
			return fmt.Sprintf("node(s) didn't match %s (%s)", message.Quote(r.String()), origin)
		}))
	}
	return s
}

// reject returns the reason of the first requirement that fails, or "".
func (s *selector) reject(node labels.Set) string {
	first := len(s.requirements)
	try := func(indexes []int) {
		if at := slices.IndexFunc(indexes, func(i int) bool { return !s.requirements[i].Matches(node) }); at >= 0 {
			first = min(first, indexes[at])
		}
	}
	try(s.needed)
	// The others can only fail on a key that the node has, so the smaller of the two maps is enough.
	if len(s.byKey) > len(node) {
		for key := range node {
			try(s.byKey[key])
		}
	} else if len(s.needed) < len(s.requirements) {
		for _, indexes := range s.byKey {
			try(indexes)
		}
	}
	if first == len(s.requirements) {
		return ""
	}
	return s.reasons[first]()
}
