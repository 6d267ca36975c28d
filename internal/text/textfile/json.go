package textfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// JSONValues splits JSON values that follow one another, as jq prints them.
func JSONValues(document []byte) ([][]byte, error) {
	var values [][]byte
	for decoder := json.NewDecoder(bytes.NewReader(document)); ; {
		var value json.RawMessage
		if err := decoder.Decode(&value); errors.Is(err, io.EOF) {
			return values, nil
		} else if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
}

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

// maxListDepth keeps unwrapping linear: every level parses its content again.
const maxListDepth = 8

// unwrap replaces Lists and arrays by their items, and drops nulls.
func unwrap(values [][]byte, depth int) (objects [][]byte) {
	for _, value := range values {
		if items, isList := itemsOf(value); isList && depth > 0 {
			objects = append(objects, unwrap(items, depth-1)...)
		} else if string(value) != "null" {
			objects = append(objects, value)
		}
	}
	return objects
}

// itemsOf takes a List or an array apart.
func itemsOf(value []byte) (items [][]byte, isList bool) {
	var list struct {
		Kind  string            `json:"kind"`
		Items []json.RawMessage `json:"items"`
	}
	switch {
	case bytes.HasPrefix(value, []byte("[")):
		isList = json.Unmarshal(value, &list.Items) == nil
	case bytes.Contains(value, []byte(`List"`)):
		isList = json.Unmarshal(value, &list) == nil && strings.HasSuffix(list.Kind, "List") && list.Items != nil
	}
	for _, item := range list.Items {
		items = append(items, item)
	}
	return items, isList
}
