package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// flaw is a field.Error whose path is not spelt out yet. That takes long for a deep one, and most are never shown.
type flaw struct {
	path   *field.Path
	detail string
	// overBudget is set if the value was not even read.
	overBudget bool
}

func (f *flaw) err() *field.Error {
	if f == nil {
		return nil
	}
	return field.TypeInvalid(f.path, field.OmitValueType{}, f.detail)
}

// decode is as lenient as the API server about unknown fields, which a newer one may know.
func decode[T any](node tree, path *field.Path, into *T) *flaw {
	// The decoder would not name the key, and an unquoted zone such as 0 is an easy mistake.
	for _, section := range []string{"annotations", "labels"} {
		entries := subtree(node, section)
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			if _, isText := entries[key].(string); !isText && entries[key] != nil {
				return &flaw{path: path.Child(section).Key(key), detail: "must be one string: put the value in quotes"}
			}
		}
	}
	text, err := json.Marshal(node)
	if err == nil {
		err = utiljson.Unmarshal(text, into)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return &flaw{path: path.Child(mismatch.Field), detail: fmt.Sprintf("found %s, want %s", mismatch.Value, mismatch.Type)}
	} else if err != nil {
		return &flaw{path: path, detail: err.Error()}
	}
	return nil
}
