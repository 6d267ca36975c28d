package textfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	yamlv2 "go.yaml.in/yaml/v2"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// checkJSONKeys refuses a repeated key, as the YAML parser does. It stops at the first:
// Kubernetes' strict decoder spells out the path of every one, however long that is.
func checkJSONKeys(values [][]byte) error {
	for _, value := range values {
		if err := checkNextValue(json.NewDecoder(bytes.NewReader(value)), nil); err != nil {
			return err
		}
	}
	return nil
}

func checkNextValue(decoder *json.Decoder, path *field.Path) error {
	opening, err := decoder.Token()
	if _, nested := opening.(json.Delim); err != nil || !nested {
		return err
	}
	keys := sets.New[string]()
	for i := 0; decoder.More(); i++ {
		var inner *field.Path
		if opening == json.Delim('[') {
			inner = path.Index(i)
		} else {
			token, err := decoder.Token()
			if err != nil {
				return err
			}
			key, _ := token.(string)
			if inner = path.Child(key); keys.Insert(key).Len() <= i {
				return fmt.Errorf("duplicate field %q", inner)
			}
		}
		if err := checkNextValue(decoder, inner); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}

// onlyOverridesMerge reports whether a document uses "<<" and repeats no key of
// its own. Strict parsing takes a key that overrides a merged one for a repeat.
func onlyOverridesMerge(document []byte) bool {
	// Unlike a map, a MapSlice keeps repeated keys and leaves merged ones out.
	var written yamlv2.MapSlice
	return bytes.Contains(document, []byte("<<")) && yamlv2.Unmarshal(document, &written) == nil && !repeatsKey(written)
}

func repeatsKey(value any) bool {
	switch value := value.(type) {
	case []any:
		return slices.ContainsFunc(value, repeatsKey)
	case yamlv2.MapSlice:
		keys := sets.New[string]()
		for i, item := range value {
			if keys.Insert(fmt.Sprint(item.Key)).Len() <= i || repeatsKey(item.Value) {
				return true
			}
		}
	}
	return false
}
