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
	operators "k8s.io/apimachinery/pkg/selection"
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
type Policy struct{ settings.Defaults }

// NewPolicy validates args, which were found at path.
func NewPolicy(args Args, path *field.Path) (*Policy, field.ErrorList) {
	defaults, errs := settings.ValidateDefaults(settings.NodeSelectorPlugin, args.Defaults, path.Child("defaults"), func(in *settings.Reader) error {
		settings.Read(in, settings.NodeSelector, parseSetting)
		return in.Err
	})
	return &Policy{defaults}, errs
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

// FitsEveryNode reports whether the rule has no requirement.
func (r *Rule) FitsEveryNode() bool { return len(r.spec.requirements)+len(r.setting.requirements) == 0 }

// MayNowFit reports whether a change of a node has made it pass. before is nil for a new node.
func (r *Rule) MayNowFit(before, after *v1.Node) bool {
	return r.Admits(after) && (before == nil || !r.Admits(before))
}

// Reject names a requirement that node fails, or returns "" if it passes.
func (r *Rule) Reject(node *v1.Node) string {
	return cmp.Or(r.spec.reject(node.Labels), r.setting.reject(node.Labels))
}

// Admits reports whether node passes.
func (r *Rule) Admits(node *v1.Node) bool { return r.Reject(node) == "" }

// Key is equal for two rules only if they refuse the same nodes, in the same words.
func (r *Rule) Key() string { return r.spec.text + ";" + r.setting.text + ";" + r.setting.origin }

// selector matches as labels.Requirements do, but looks the negative ones up instead of trying each.
// A setting may hold a thousand of those, and is tried on every node.
type selector struct {
	requirements []labels.Requirement
	text, origin string
	// needed indexes the requirements that fail if their key is absent. refuses indexes the others, by the key and value that they fail on.
	needed  []int
	refuses map[string]map[string]int
	// reasons build each requirement's message on first use.
	reasons []func() string
}

// anyValue is no valid label value.
const anyValue = "*"

func newSelector(requirements []labels.Requirement, origin string) *selector {
	s := &selector{requirements: requirements, text: labels.Requirements(requirements).String(), origin: origin, refuses: map[string]map[string]int{}}
	for i, r := range requirements {
		s.reasons = append(s.reasons, sync.OnceValue(func() string {
			return fmt.Sprintf("node(s) didn't match %s (%s)", message.Quote(r.String()), origin)
		}))
		if !r.Matches(labels.Set{}) {
			s.needed = append(s.needed, i)
			continue
		}
		if s.refuses[r.Key()] == nil {
			s.refuses[r.Key()] = map[string]int{}
		}
		if r.Operator() == operators.DoesNotExist {
			s.refuses[r.Key()][anyValue] = i
		}
		for _, value := range r.ValuesUnsorted() {
			s.refuses[r.Key()][value] = i
		}
	}
	return s
}

// reject returns the reason of a requirement that fails, or "". It is always the same one for the same labels.
func (s *selector) reject(node labels.Set) string {
	first := len(s.requirements)
	if at := slices.IndexFunc(s.needed, func(i int) bool { return !s.requirements[i].Matches(node) }); at >= 0 {
		first = s.needed[at]
	}
	try := func(key string) {
		for _, value := range []string{node[key], anyValue} {
			if i, refused := s.refuses[key][value]; refused && node.Has(key) {
				first = min(first, i)
			}
		}
	}
	// Only a key that is in both maps can fail, so the smaller one is enough.
	if len(s.refuses) > len(node) {
		for key := range node {
			try(key)
		}
	} else {
		for key := range s.refuses {
			try(key)
		}
	}
	if first == len(s.requirements) {
		return ""
	}
	return s.reasons[first]()
}
