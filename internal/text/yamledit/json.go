package yamledit

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strconv"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/zone-scheduler/zone-scheduler/internal/text/textfile"
)

var jsonString = regexp.MustCompile(`"(\\.|[^"\\])*"`)

// editJSON returns JSON, indented as kubectl does unless a value was on one line.
func editJSON(text []byte, before, after []any) ([]byte, error) {
	values, err := textfile.JSONValues(text)
	var out bytes.Buffer
	for i := 0; i < len(values) && err == nil; i++ {
		var compact bytes.Buffer
		var document yaml.Node
		_ = json.Compact(&compact, values[i]) // It has been parsed.
		if err := yaml.Unmarshal(jsonString.ReplaceAllFunc(compact.Bytes(), asYAML), &document); err != nil {
			return nil, err
		}
		if value := appendJSON(nil, edited(document.Content[0], before[i], after[i])); bytes.ContainsRune(values[i], '\n') {
			err = json.Indent(&out, value, "", "    ")
		} else {
			out.Write(value)
		}
		out.WriteByte('\n')
	}
	return out.Bytes(), err
}

// asYAML quotes a JSON string again, since the YAML parser knows neither "\/" nor surrogates.
func asYAML(quoted []byte) []byte {
	var text string
	_ = json.Unmarshal(quoted, &text) // It has been parsed.
	return strconv.AppendQuoteToASCII(nil, text)
}

// appendJSON keeps the order of keys, which kyaml's MarshalJSON sorts.
func appendJSON(out []byte, node *yaml.Node) []byte {
	brackets, separators := "[]", ",,"
	switch {
	case node.Kind == yaml.ScalarNode && node.Tag == yaml.NodeTagString:
		quoted := bytes.NewBuffer(out)
		encoder := json.NewEncoder(quoted)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(node.Value) // It is a string.
		return bytes.TrimSuffix(quoted.Bytes(), []byte("\n"))
	case node.Kind == yaml.ScalarNode:
		return append(out, node.Value...)
	case node.Kind == yaml.MappingNode:
		brackets, separators = "{}", ",:"
	}
	out = append(out, brackets[0])
	for i, child := range node.Content {
		if i > 0 {
			out = append(out, separators[i%2])
		}
		out = appendJSON(out, child)
	}
	return append(out, brackets[1])
}
