package manifest

import (
	"maps"
	"slices"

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

// textAt returns the string under key, or "".
func textAt(node tree, key string) string {
	text, _ := node[key].(string)
	return text
}
