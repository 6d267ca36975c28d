// Package yamledit changes the objects in YAML or JSON text, and keeps its comments and the order of its keys.
package yamledit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/zone-scheduler/zone-scheduler/internal/text/textfile"
)

// Object is a JSON object of a kind that may be unknown.
type Object = map[string]any

// ErrUnusual is the error about text that cannot be edited safely.
var ErrUnusual = errors.New("its YAML is written in a way that cannot be edited: write it without tags, and with each << first in its map")

// Rewrite returns text in which each object, as textfile.Documents finds them, has become the one in after.
// It removes no key. A document that does not change stays as it is, but for its line ends, which are Unix's.
func Rewrite(text []byte, after []Object) ([]byte, error) {
	documents, err := new(textfile.Budget).Earn(len(text)).Parse(text)
	if err != nil {
		return nil, err
	}
	lines := slices.Collect(bytes.Lines(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))))
	left := objects(after)
	for i, document := range documents {
		before := trees(document)
		if after := left.replace(before).([]any); !reflect.DeepEqual(before, after) {
			own := lines[document.LinesBefore:][:bytes.Count(document.Text, []byte("\n"))]
			clear(own)
			if own[0], err = rewrite(document, before, after); err != nil {
				return nil, fmt.Errorf("document %d: %w", i+1, err)
			}
		}
	}
	return bytes.Join(lines, nil), nil
}

func rewrite(document textfile.Document, before, after []any) ([]byte, error) {
	if err := new(textfile.Budget).Earn(len(document.Text)).Spend(indentation(after, 0)); err != nil {
		return nil, fmt.Errorf("it is nested too deeply: once indented, %w", err)
	}
	write := editYAML
	if _, err := textfile.JSONValues(document.Text); err == nil {
		write = editJSON
	}
	text, err := write(document, before, after)
	if err != nil {
		return nil, fmt.Errorf("%w (%.200s)", ErrUnusual, err.Error())
	}
	// kyaml follows YAML 1.2 and Kubernetes 1.1, so only Kubernetes' reader can tell that the result is right.
	if got, _ := new(textfile.Budget).Earn(len(text)).Parse(text); len(got) != 1 || !reflect.DeepEqual(trees(got[0]), after) {
		return nil, ErrUnusual
	}
	return text, nil
}

// indentation estimates the spaces before a value's lines, in which a deep one outgrows its text.
func indentation(value any, depth int) int {
	total := 2 * depth
	items, _ := value.([]any)
	if fields, isMap := value.(Object); isMap {
		items = slices.Collect(maps.Values(fields))
	}
	for _, item := range items {
		total += indentation(item, depth+1)
	}
	return total
}

func trees(document textfile.Document) []any {
	trees := make([]any, len(document.Values))
	for i, value := range document.Values {
		_ = utiljson.Unmarshal(value, &trees[i]) // It has been parsed.
	}
	return trees
}

func editYAML(document textfile.Document, before, after []any) ([]byte, error) {
	var root yaml.Node
	if err := yaml.Unmarshal(document.Text, &root); err != nil {
		return nil, err
	}
	root.Content[0] = anchors{}.printable(edited(root.Content[0], before[0], after[0]), false)
	return yaml.MarshalWithOptions(&root, &yaml.EncoderOptions{SeqIndent: yaml.SequenceIndentStyle(yaml.DeriveSeqIndentStyle(string(document.Text)))})
}

// objects are those that have not been put in their place yet.
type objects []Object

// replace returns value with the next objects in place of its own. It looks into Lists and arrays, as textfile does.
func (o *objects) replace(value any) any {
	switch value := value.(type) {
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = o.replace(item)
		}
		return items
	case Object:
		kind, _ := value["kind"].(string)
		if items, found := value["items"].([]any); found && strings.HasSuffix(kind, "List") {
			list := maps.Clone(value)
			list["items"] = o.replace(items)
			return list
		} else if len(*o) > 0 {
			next := (*o)[0]
			*o = (*o)[1:]
			return next
		}
	}
	return value
}

var jsonString = regexp.MustCompile(`"(\\.|[^"\\])*"`)

// editJSON returns JSON, indented as kubectl does unless a value was on one line.
func editJSON(document textfile.Document, before, after []any) ([]byte, error) {
	var out bytes.Buffer
	for i, value := range document.Values {
		var compact bytes.Buffer
		var root yaml.Node
		_ = json.Compact(&compact, value) // It has been parsed.
		if err := yaml.Unmarshal(jsonString.ReplaceAllFunc(compact.Bytes(), asYAML), &root); err != nil {
			return nil, err
		}
		if text := appendJSON(nil, edited(root.Content[0], before[i], after[i])); !bytes.ContainsRune(value, '\n') {
			out.Write(text)
		} else if err := json.Indent(&out, text, "", "    "); err != nil {
			return nil, err
		}
		out.WriteByte('\n')
	}
	return out.Bytes(), nil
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
