package fields

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

const reservedDetail = "other components act on this key, so it can never be offered"

// Catalog is validated Args: the keys on offer and their values on each node.
type Catalog struct {
	settings.Defaults
	// Backfill is nil unless it is enabled.
	Backfill *BackfillScope

	allowed []string
	offers  []*OfferedKey
}

// BackfillScope selects the pods that backfill looks at.
type BackfillScope struct {
	Pods, Namespaces labels.Selector
}

// NewCatalog validates args, which were found at path, and compiles their expressions.
func NewCatalog(args Args, path *field.Path) (*Catalog, field.ErrorList) {
	c := &Catalog{allowed: args.AllowNodeLabels, offers: []*OfferedKey{
		builtIn(v1.LabelTopologyZone, v1.LabelFailureDomainBetaZone),
		builtIn(v1.LabelTopologyRegion, v1.LabelFailureDomainBetaRegion),
	}}
	if c.allowed == nil {
		c.allowed = DefaultAllowNodeLabels()
	}
	var errs field.ErrorList
	for i, pattern := range args.AllowNodeLabels {
		path := path.Child("allowNodeLabels").Index(i)
		if problems := validation.IsQualifiedName(strings.ReplaceAll(pattern, "*", "x")); len(problems) > 0 {
			errs = append(errs, field.Invalid(path, pattern, "must be a label key, in which * may stand for anything but /: "+problems[0]))
		} else if isReserved(pattern) {
			errs = append(errs, field.Invalid(path, pattern, reservedDetail))
		}
	}
	errs = append(errs, c.addFields(args.Fields, path.Child("fields"))...)
	errs = append(errs, c.setBackfill(args.Backfill, path.Child("backfill"))...)
	defaults, invalid := settings.ValidateDefaults(settings.ZoneAnnotatePlugin, args.Defaults, path.Child("defaults"), c.newRequest(&v1.Pod{}, nil).addSettings)
	c.Defaults = defaults
	return c, append(errs, invalid...)
}

func builtIn(key, legacy string) *OfferedKey {
	return &OfferedKey{Field: Field{Key: key, FromLabels: []string{key, legacy}, Always: true, As: []Form{Annotation}}, MetricKey: key}
}

func (c *Catalog) addFields(fields []Field, path *field.Path) field.ErrorList {
	if len(fields) > MaxFields {
		return field.ErrorList{field.TooMany(path, len(fields), MaxFields)}
	}
	var errs field.ErrorList
	for i, f := range fields {
		if slices.ContainsFunc(fields[:i], func(earlier Field) bool { return earlier.Key == f.Key }) {
			errs = append(errs, field.Duplicate(path.Index(i).Child("key"), f.Key))
		}
		offer, offerErrs := newOffer(f, path.Index(i))
		errs = append(errs, offerErrs...)
		c.offers = append(slices.DeleteFunc(c.offers, func(o *OfferedKey) bool { return o.Key == f.Key }), offer)
	}
	return errs
}

func newOffer(f Field, path *field.Path) (*OfferedKey, field.ErrorList) {
	offer := &OfferedKey{Field: f, MetricKey: f.Key}
	errs := metav1validation.ValidateLabelName(f.Key, path.Child("key"))
	if isReserved(f.Key) {
		errs = append(errs, field.Invalid(path.Child("key"), f.Key, reservedDetail))
	}
	for i, key := range f.FromLabels {
		errs = append(errs, metav1validation.ValidateLabelName(key, path.Child("fromLabels").Index(i))...)
	}
	switch {
	case f.Expression != "" && len(f.FromLabels) > 0:
		errs = append(errs, field.Forbidden(path.Child("expression"), "a field takes fromLabels or expression, not both"))
	case f.Expression != "":
		var err error
		if offer.expression, err = compile(f.Expression); err != nil {
			errs = append(errs, field.Invalid(path.Child("expression"), field.OmitValueType{}, err.Error()))
		}
	case len(f.FromLabels) == 0:
		offer.FromLabels = []string{f.Key}
	}
	for i, form := range f.As {
		if form != Annotation && form != Label {
			errs = append(errs, field.NotSupported(path.Child("as").Index(i), form, []Form{Annotation, Label}))
		}
	}
	if !f.Always {
		offer.As = nil
	} else if len(f.As) == 0 {
		offer.As = []Form{Annotation}
	}
	value := ptr.Deref(f.Default, "")
	if room := apivalidation.TotalAnnotationSizeLimitB - len(f.Key); len(value) > room {
		errs = append(errs, field.TooLong(path.Child("default"), "", room))
	} else if problems := validation.IsValidLabelValue(value); len(problems) > 0 && slices.Contains(offer.As, Label) {
		errs = append(errs, field.Invalid(path.Child("default"), value, "is written as a label: "+problems[0]))
	}
	return offer, errs
}

func (c *Catalog) setBackfill(backfill Backfill, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	parse := func(name, text string) labels.Selector {
		selector, err := labels.Parse(text)
		if err != nil {
			errs = append(errs, field.Invalid(path.Child(name), text, err.Error()))
		}
		return selector
	}
	scope := &BackfillScope{Pods: parse("podSelector", backfill.PodSelector), Namespaces: parse("namespaceSelector", backfill.NamespaceSelector)}
	if backfill.Enabled {
		c.Backfill = scope
	}
	return errs
}

// Lookup returns how key is found on a node, or nil if pods may not have it.
func (c *Catalog) Lookup(key string) *OfferedKey {
	if i := slices.IndexFunc(c.offers, func(o *OfferedKey) bool { return o.Key == key }); i >= 0 {
		return c.offers[i]
	}
	if !matchesAny(c.allowed, key) || isReserved(key) || len(validation.IsQualifiedName(key)) > 0 {
		return nil
	}
	return &OfferedKey{Field: Field{Key: key, FromLabels: []string{key}}, MetricKey: "other"}
}

// Fields returns the built-in and configured fields.
func (c *Catalog) Fields() []*OfferedKey { return slices.Clone(c.offers) }

// ForgetNode drops the cached expression results of a deleted node.
func (c *Catalog) ForgetNode(name string) {
	for _, offer := range c.offers {
		if offer.expression != nil {
			offer.expression.results.Delete(name)
		}
	}
}

// ReadsProviderID reports whether any expression may depend on a node's providerID.
func (c *Catalog) ReadsProviderID() bool {
	return slices.ContainsFunc(c.offers, func(o *OfferedKey) bool { return strings.Contains(o.Expression, "spec") })
}

// OfferedKey is a key that pods may ask for, and how its value is found on a node.
type OfferedKey struct {
	// Field has its defaults filled in: FromLabels is empty only beside an expression, and As only without Always.
	Field
	// MetricKey is the key of a built-in or configured field, and else "other": under a wildcard, pods can make up any number of keys.
	MetricKey string

	expression *expression
}

// OnNode returns the node's own value, or "" if it has none.
func (o *OfferedKey) OnNode(node *v1.Node) string {
	if o.expression != nil {
		return o.expression.result(node).value
	}
	return scope.Label(o.FromLabels).Of(node)
}

// lack describes what a node without a value is missing.
func (o *OfferedKey) lack(node *v1.Node) string {
	if o.expression != nil {
		return fmt.Sprintf("value for %s (%s)", message.Quote(o.Key), o.expression.result(node).whyNone)
	}
	if o.FromLabels[0] == o.Key {
		return "label " + message.Quote(o.Key)
	}
	return fmt.Sprintf("label %s for %s", strings.ReplaceAll(message.QuoteAll(o.FromLabels), ", ", " or "), message.Quote(o.Key))
}

// SameNodeData reports whether two versions of a node agree in all that a field can read: labels, annotations and providerID.
func SameNodeData(a, b *v1.Node) bool {
	return a == b || a.Spec.ProviderID == b.Spec.ProviderID && maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations)
}
