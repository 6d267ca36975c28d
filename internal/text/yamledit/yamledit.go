// Package yamledit changes the objects in YAML or JSON text, and keeps its comments and the order of its keys.
package yamledit

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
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
	documents, err := textfile.Split(text)
	if err != nil {
		return nil, err
	}
	lines := slices.Collect(bytes.Lines(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))))
	left := objects(after)
	for i, document := range documents {
		rewritten, err := rewrite(document, &left)
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", i+1, err)
		} else if rewritten != nil {
			own := lines[document.LinesBefore:][:bytes.Count(document.Text, []byte("\n"))]
			clear(own)
			own[0] = rewritten
		}
	}
	return bytes.Join(lines, nil), nil
}

// rewrite returns nil if the document does not change.
func rewrite(document textfile.Document, left *objects) ([]byte, error) {
	var budget textfile.Budget
	before, err := read(document, &budget)
	after := left.replace(before).([]any)
	if err != nil || reflect.DeepEqual(before, after) {
		return nil, err
	}
	if err := budget.Spend(indentation(after, 0)); err != nil {
		return nil, fmt.Errorf("it is nested too deeply: once indented, %w", err)
	}
	write := editJSON
	if _, err := textfile.JSONValues(document.Text); err != nil {
		write = editYAML
	}
	text, err := write(document.Text, before, after)
	if err != nil {
		return nil, fmt.Errorf("%w (%.200s)", ErrUnusual, err.Error())
	}
	// kyaml follows YAML 1.2 and Kubernetes 1.1, so only Kubernetes' reader can tell that the result is right.
	if got, err := read(textfile.Document{Text: text}, new(textfile.Budget)); err != nil || !reflect.DeepEqual(got, after) {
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

func read(document textfile.Document, budget *textfile.Budget) ([]any, error) {
	values, err := document.Values(budget)
	trees := make([]any, len(values))
	for i := 0; i < len(values) && err == nil; i++ {
		err = utiljson.Unmarshal(values[i], &trees[i])
	}
	return trees, err
}

func editYAML(text []byte, before, after []any) ([]byte, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return nil, err
	}
	document.Content[0] = anchors{}.printable(edited(document.Content[0], before[0], after[0]), false)
	return yaml.MarshalWithOptions(&document, &yaml.EncoderOptions{SeqIndent: yaml.SequenceIndentStyle(yaml.DeriveSeqIndentStyle(string(text)))})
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
