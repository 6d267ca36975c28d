package fields

import (
	"fmt"
	"maps"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Offer is a key that pods may ask for, and how its value is found on a node.
type Offer struct {
	// Field has its defaults filled in: FromLabels is empty only beside an expression, and As only without Always.
	Field

	expression *expression
	configured bool
}

// OnNode returns the node's own value, or "" if it has none.
func (o *Offer) OnNode(node *v1.Node) string {
	if o.expression != nil {
		return o.expression.result(node).value
	}
	return scope.Label(o.FromLabels).Of(node)
}

// lack describes what a node without a value is missing.
func (o *Offer) lack(node *v1.Node) string {
	if o.expression != nil {
		return fmt.Sprintf("value for %s (%s)", message.Quote(o.Key), o.expression.result(node).whyNone)
	}
	if o.FromLabels[0] == o.Key {
		return "label " + message.Quote(o.Key)
	}
	return fmt.Sprintf("label %s for %s", strings.ReplaceAll(message.QuoteAll(o.FromLabels), ", ", " or "), message.Quote(o.Key))
}

// MetricKey returns the key of a built-in or configured field, and else "other": under a wildcard, pods can make up any number of keys.
func (o *Offer) MetricKey() string {
	if o.configured {
		return o.Key
	}
	return "other"
}

// SameFacts reports whether two versions of a node agree in all that a field can read: labels, annotations and providerID.
func SameFacts(a, b *v1.Node) bool {
	return a == b || a.Spec.ProviderID == b.Spec.ProviderID && maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations)
}
