package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

const (
	// entryBytes is roughly what a container or a volume takes once decoded, even one that is written as "{}".
	entryBytes       = 256
	maxQuantityBytes = 100
)

var hugeExponent = regexp.MustCompile(`[eE][-+]?0*[1-9]\d{3}`)

// checkCost refuses a pod spec that would take far more to decode than its size suggests.
func (o *Object) checkCost(spec tree, path *field.Path) *flaw {
	entries := 0
	for _, key := range []string{"containers", "initContainers", "ephemeralContainers", "volumes"} {
		list, _ := spec[key].([]any)
		entries += len(list)
	}
	if err := o.budget.Spend(entries * entryBytes); err != nil {
		return &flaw{path: path, detail: fmt.Sprintf("too many containers and volumes: with them decoded, %v", err), overBudget: true}
	}
	var first *flaw
	walk(spec, path, func(node tree, path *field.Path) bool {
		first = cmp.Or(first, checkQuantities(node, path, "sizeLimit", "divisor"))
		for _, key := range []string{"requests", "limits", "overhead"} {
			if amounts := subtree(node, key); amounts != nil {
				first = cmp.Or(first, checkQuantities(amounts, path.Child(key), slices.Sorted(maps.Keys(amounts))...))
			}
		}
		return first == nil
	})
	return first
}

// checkQuantities comes before Kubernetes' parser, which works out every digit of "1e-999999999".
func checkQuantities(node tree, path *field.Path, keys ...string) *flaw {
	for _, key := range keys {
		if text := textAt(node, key); len(text) > maxQuantityBytes || hugeExponent.MatchString(text) {
			return &flaw{path: path.Child(key), detail: fmt.Sprintf("a quantity may have %d characters, and an exponent of three digits", maxQuantityBytes)}
		}
	}
	return nil
}
