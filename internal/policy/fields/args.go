// Package fields decides which facts about a node ZoneAnnotate writes on a pod, as annotations or labels. The operator's
// config offers keys (Catalog), a pod asks for some of them (Request), and a node supplies their values (Writes).
package fields

// Limits on configs and pods.
const (
	MaxFields    = 64
	MaxAskedKeys = 64
)

// Args configures the ZoneAnnotate plugin.
type Args struct {
	// AllowNodeLabels are the node labels that pods may ask for. `*` matches anything but `/`.
	// A list replaces the default one, and an empty list offers none.
	AllowNodeLabels []string `json:"allowNodeLabels"`
	// Fields are added to the built-in zone and region; the same key replaces one.
	Fields []Field `json:"fields,omitempty"`
	// Backfill adds missing `always` fields to pods that are bound already.
	Backfill Backfill `json:"backfill"`
	// Defaults are `copy`, `copy-as-labels` and `optional` for pods that get none from themselves or their Namespace.
	Defaults map[string]string `json:"defaults,omitempty"`
}

// Field is a key that the operator offers, and how its value is found.
type Field struct {
	// Key is the annotation or label written on the pod.
	Key string `json:"key"`
	// FromLabels are node labels; the first non-empty one is the value. Default: the key.
	FromLabels []string `json:"fromLabels,omitempty"`
	// Expression is CEL over `node`, instead of fromLabels.
	Expression string `json:"expression,omitempty"`
	// Default is written where the node has no value. `""` makes the key optional.
	Default *string `json:"default,omitempty"`
	// Always gives the field to every pod, asked for or not.
	Always bool `json:"always,omitempty"`
	// As is how `always` writes it: Annotation, Label or both. Default: Annotation.
	As []Form `json:"as,omitempty"`
}

// Form is how a value is stored on a pod.
type Form string

// The forms.
const (
	Annotation Form = "Annotation"
	Label      Form = "Label"
)

// Backfill configures the controller for pods that are bound already.
type Backfill struct {
	// Enabled runs the controller on the leader. Default: false.
	Enabled bool `json:"enabled,omitempty"`
	// PodSelector limits it to matching pods, in `kubectl -l` syntax. Default: all.
	PodSelector string `json:"podSelector,omitempty"`
	// NamespaceSelector limits it to pods in matching Namespaces. Default: all.
	NamespaceSelector string `json:"namespaceSelector,omitempty"`
}

// DefaultAllowNodeLabels returns the node labels offered when the config names none.
func DefaultAllowNodeLabels() []string {
	return []string{
		"topology.kubernetes.io/*", "topology.k8s.aws/*", "topology.gke.io/*", "topology.kubernetes.azure.com/*",
		"kubernetes.io/hostname", "kubernetes.io/arch", "kubernetes.io/os",
		"node.kubernetes.io/instance-type", "karpenter.sh/capacity-type", "kubernetes.azure.com/priority",
	}
}
