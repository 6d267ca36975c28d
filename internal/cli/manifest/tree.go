package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// tree is a JSON object of a kind that may be unknown.
type tree = map[string]any

// walk visits every map in order, and those below it where visit says so.
func walk(value any, path *field.Path, visit func(tree, *field.Path) (descend bool)) {
	switch value := value.(type) {
	case tree:
		if visit(value, path) {
			for _, key := range slices.Sorted(maps.Keys(value)) {
				walk(value[key], path.Child(clipName(key)), visit)
			}
		}
	case []any:
		for i, item := range value {
			walk(item, path.Index(i), visit)
		}
	}
}

// subtree returns the map that keys lead to, or nil.
func subtree(node tree, keys ...string) tree {
	for _, key := range keys {
		node, _ = node[key].(tree)
	}
	return node
}

// textAt returns the string that keys lead to, or "".
func textAt(node tree, keys ...string) string {
	text, _ := subtree(node, keys[:len(keys)-1]...)[keys[len(keys)-1]].(string)
	return text
}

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
		return i.Detail
	}
	return i.Path.String() + ": " + i.Detail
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
