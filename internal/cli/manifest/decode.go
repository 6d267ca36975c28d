package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	kjson "sigs.k8s.io/json"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/text/textfile"
)

// Invalid is a value that cannot be read. Unlike field.Error it spells out its path only when shown, as that takes long for a deep one.
type Invalid struct {
	// Path is nil for the whole object.
	Path   *field.Path
	Detail string
	// overBudget is set if the value was not even looked at.
	overBudget bool
}

func (i *Invalid) Error() string {
	if i.Path == nil {
		return output.Shorten(i.Detail, maxErrorBytes)
	}
	return output.Shorten(i.Path.String()+": "+i.Detail, maxErrorBytes)
}

// decode is as lenient as the API server about unknown fields, which a newer one may know.
func decode[T any](node tree, path *field.Path, into *T) *Invalid {
	// The decoder would not name the key, and an unquoted zone such as 0 is an easy mistake.
	for _, section := range []string{"annotations", "labels"} {
		entries := subtree(node, section)
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			if _, isText := entries[key].(string); !isText && entries[key] != nil {
				return &Invalid{Path: path.Child(section).Key(key), Detail: "must be one string: put the value in quotes"}
			}
		}
	}
	text, _ := json.Marshal(node) // It came from JSON.
	err := utiljson.Unmarshal(text, into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return &Invalid{Path: path.Child(mismatch.Field), Detail: fmt.Sprintf("found %s, want %s", mismatch.Value, mismatch.Type)}
	} else if err != nil { // The decoder names no field for a type that parses itself, such as a timestamp.
		return &Invalid{Path: path, Detail: err.Error()}
	}
	return nil
}

// entryBytes is roughly what a container or a volume takes once decoded, even one that is written as "{}".
const entryBytes = 256

// checkCost refuses a pod spec that would take far more to decode than its size suggests.
func (o *Object) checkCost(spec tree, path *field.Path) *Invalid {
	for _, key := range []string{"containers", "initContainers", "ephemeralContainers", "volumes"} {
		list, _ := spec[key].([]any)
		if err := o.budget.Spend(len(list) * entryBytes); err != nil {
			return &Invalid{Path: path, Detail: fmt.Sprintf("too many containers and volumes: with them decoded, %v", err), overBudget: true}
		}
	}
	return checkQuantities(spec, path, false)
}

var (
	// hugeNumber matches what Kubernetes' parser takes long over. It works out every digit of "1e-999999999".
	hugeNumber = regexp.MustCompile(`^[\s\pZ\x85]*[-+]?([\d.]{100}|[\d.]*[eE][-+]?0*[1-9]\d{3})`)
	// quantityFields are the keys of quantities, and of maps that hold them.
	quantityFields = sets.New("allocatable", "allocatedResources", "capacity", "consumedCapacity", "counters", "default", "defaultRequest", "divisor", "limits",
		"max", "maxLimitRequestRatio", "maximumVolumeSize", "min", "minResources", "overhead", "podFixed", "requests", "sizeLimit")
)

// checkQuantities finds a hugeNumber in or below any of the quantityFields. inside is set if value is below one.
func checkQuantities(value any, path *field.Path, inside bool) (first *Invalid) {
	if text, isText := value.(string); isText && inside && hugeNumber.MatchString(text) {
		return &Invalid{Path: path, Detail: "a quantity may have 100 characters, and an exponent of three digits"}
	}
	walk(value, path, func(node tree, path *field.Path) bool {
		for _, key := range slices.Sorted(maps.Keys(node)) {
			first = cmp.Or(first, checkQuantities(node[key], path.Child(clipName(key)), inside || quantityFields.Has(key)))
		}
		return false
	})
	return first
}

const (
	// Real objects have a map for every 30 bytes or so.
	minBytesPerMap = 10
	maxErrorBytes  = 1000
)

// printedHeader is how most objects start, whose keys kubectl sorts.
var printedHeader = regexp.MustCompile(`^\{\s*"apiVersion":\s*"([\w./-]+)",\s*"kind":\s*"(\w+)"`)

// KindOf returns that of one value of a dump, or says why it has none.
func KindOf(value []byte) (_ schema.GroupVersionKind, err error) {
	if found := printedHeader.FindSubmatch(value[:min(len(value), 200)]); found != nil {
		return schema.FromAPIVersionAndKind(string(found[1]), string(found[2])), nil
	}
	var header metav1.TypeMeta
	if _ = kjson.UnmarshalCaseSensitivePreserveInts(value, &header); header.Kind == "" {
		err = new(Object).parse(value)
	}
	return header.GroupVersionKind(), err
}

// DecodeDumped reads one value of a dump into its type. It may be called by several goroutines at once.
func DecodeDumped(value []byte, budget *textfile.Budget, into runtime.Object) error {
	if isOrdinary(value) {
		if repeats, err := kjson.UnmarshalStrict(value, into, kjson.DisallowDuplicateFields); err == nil && len(repeats) == 0 {
			return nil
		}
	}
	// This way takes ten times as long. It refuses what is costly, and names the field that is wrong.
	object := &Object{budget: budget}
	_, repeatedKey := budget.Documents(value)
	if err := cmp.Or(repeatedKey, object.parse(value)); err != nil {
		return err
	}
	invalid := cmp.Or(object.checkCost(subtree(object.Object, "spec"), field.NewPath("spec")), checkQuantities(object.Object, nil, false))
	if invalid == nil {
		invalid = decode(object.Object, nil, &into)
	}
	if invalid != nil {
		return fmt.Errorf("%s: %w", object, invalid)
	}
	return nil
}

// isOrdinary reports whether a value surely takes no more to decode than its size suggests.
func isOrdinary(value []byte) bool {
	// Between quotes there is a string, or a colon and perhaps a number.
	for part := range bytes.SplitSeq(value, []byte(`"`)) {
		part = bytes.TrimSpace(bytes.TrimPrefix(bytes.TrimSpace(part), []byte(":")))
		if len(part) > 4 && bytes.ContainsAny(part[:1], "+-.0123456789eE") && hugeNumber.Match(part) {
			return false
		}
	}
	return (bytes.Count(value, []byte("{"))+bytes.Count(value, []byte("null")))*minBytesPerMap <= len(value)
}
