// Package selection matches nodes against a pod's spec.nodeSelector and node-selector setting, for the NodeSelector plugin.
package selection

import (
	"strings"
	"unicode"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Args configures the NodeSelector plugin.
type Args struct {
	// Defaults holds node-selector for pods that get none from themselves or their Namespace.
	Defaults map[string]string `json:"defaults,omitempty"`
}

// Policy is validated Args.
type Policy struct {
	defaults  map[string]string
	selectors settings.Memo[*selector]
}

// NewPolicy validates args, which were found at path.
func NewPolicy(args Args, path *field.Path) (*Policy, field.ErrorList) {
	policy := &Policy{defaults: args.Defaults}
	return policy, settings.ValidateDefaults(settings.NodeSelectorPlugin, args.Defaults, path.Child("defaults"), func(s settings.Sources) error {
		_, err := policy.selectors.Get(s, settings.NodeSelector, parseSetting)
		return err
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
	sources := p.Sources(pod, namespace)
	if err := sources.CheckNames(); err != nil {
		return nil, err
	}
	setting, err := p.selectors.Get(sources, settings.NodeSelector, parseSetting)
	if err != nil {
		return nil, err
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
	if reason := r.spec.reject(node.Labels); reason != "" {
		return reason
	}
	return r.setting.reject(node.Labels)
}

// Admits reports whether node passes.
func (r *Rule) Admits(node *v1.Node) bool {
	return r.spec.firstFailure(node.Labels) == none && r.setting.firstFailure(node.Labels) == none
}

// Key is equal for two rules only if they refuse the same nodes, in the same words.
func (r *Rule) Key() string { return r.spec.text + ";" + r.setting.text + ";" + r.setting.origin }
