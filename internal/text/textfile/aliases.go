package textfile

import (
	"bytes"
	"cmp"
	"fmt"

	yamlv3 "go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/sets"
)

func mayAlias(text []byte) bool { return mayName(text, '&') && mayName(text, '*') }

// mayName reports whether mark may start an anchor or an alias. It does not in "a && b", "2>&1", "x=1&y=2" or "*.log".
func mayName(text []byte, mark byte) bool {
	for at := 0; ; at++ {
		next := bytes.IndexByte(text[at:], mark)
		if at += next; next < 0 || at == len(text)-1 {
			return false
		}
		if inName(text[at+1]) && (at == 0 || !inName(text[at-1]) && text[at-1] != '>') {
			return true
		}
	}
}

func inName(char byte) bool {
	return 'a' <= char && char <= 'z' || 'A' <= char && char <= 'Z' || '0' <= char && char <= '9' || char == '_' || char == '-'
}

// meter measures a document's aliases without expanding them. The converter's
// own guard counts values, not bytes, and starts afresh with each document.
type meter struct {
	// trial is a copy of the budget, because a refused document is never expanded and must not starve other files.
	trial    Budget
	anchored map[*yamlv3.Node]int
	// merges is set if the document uses "<<".
	merges bool
}

func (m *meter) measure(document []byte) error {
	var root yamlv3.Node
	if err := yamlv3.Unmarshal(document, &root); err != nil {
		return err
	}
	m.anchored = map[*yamlv3.Node]int{}
	_, err := m.size(&root)
	return err
}

func hasAnchor(text []byte) bool {
	var m meter
	return mayName(text, '&') && m.measure(text) == nil && len(m.anchored) > 0
}

// size returns the expanded size of node. It visits each node once, as an anchor comes before its aliases.
func (m *meter) size(node *yamlv3.Node) (int, error) {
	if node.Kind == yamlv3.AliasNode {
		size, complete := m.anchored[node.Alias]
		if !complete {
			return 0, fmt.Errorf("line %d: the value of an anchor contains itself", node.Line)
		}
		if err := m.trial.Spend(size); err != nil {
			return 0, fmt.Errorf("line %d: excessive aliasing: with its YAML aliases written out, %w: use fewer aliases, or smaller anchors", node.Line, err)
		}
		return size, nil
	}
	total := valueBytes + len(node.Value)
	if node.Style&yamlv3.TaggedStyle != 0 {
		total += len(node.Tag)
	}
	for _, child := range node.Content {
		size, err := m.size(child)
		if err != nil {
			return 0, err
		}
		total += size
	}
	if node.Anchor != "" {
		m.anchored[node] = total
	}
	return total, m.checkKeys(node)
}

// checkKeys refuses a map that repeats a key of its own.
func (m *meter) checkKeys(node *yamlv3.Node) error {
	keys := sets.New[string]()
	for i := 0; node.Kind == yamlv3.MappingNode && i < len(node.Content); i += 2 {
		key := cmp.Or(node.Content[i].Alias, node.Content[i])
		if key.Tag == "!!merge" {
			m.merges = true
		} else if keys.Has(key.Value) {
			return fmt.Errorf("line %d: key %q already set in map", node.Content[i].Line, key.Value)
		}
		keys.Insert(key.Value)
	}
	return nil
}
