package yamledit

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// edited returns a node that means after, given one that means before. It changes
// only copies, where kyaml's setters would also change every alias of the node.
func edited(node *yaml.Node, before, after any) *yaml.Node {
	if node.Kind != 0 && reflect.DeepEqual(before, after) {
		return node
	}
	out := writtenOut(node)
	out.Anchor, out.Tag, out.Content = "", "", slices.Clone(out.Content)
	become := func(kind yaml.Kind) {
		if out.Kind != kind {
			out.Kind, out.Style, out.Value, out.Content = kind, 0, "", nil
		}
	}
	switch after := after.(type) {
	case Object:
		become(yaml.MappingNode)
		old, _ := before.(Object)
		for _, key := range slices.Sorted(maps.Keys(after)) {
			if value, found := old[key]; found && reflect.DeepEqual(value, after[key]) {
				continue
			}
			if field := yaml.NewRNode(out).Field(key); field != nil {
				out.Content[slices.Index(out.Content, field.Key.YNode())+1] = edited(field.Value.YNode(), old[key], after[key])
			} else {
				// At the end, it also overrides a key that comes from a merge.
				out.Content = append(out.Content, edited(&yaml.Node{}, nil, key), edited(&yaml.Node{}, nil, after[key]))
			}
		}
	case []any:
		become(yaml.SequenceNode)
		old, _ := before.([]any)
		for i, item := range after {
			if i < min(len(old), len(out.Content)) {
				out.Content[i] = edited(out.Content[i], old[i], item)
			} else {
				out.Content = append(out.Content, edited(&yaml.Node{}, nil, item))
			}
		}
	case string:
		become(yaml.ScalarNode)
		if out.Tag, out.Value = yaml.NodeTagString, after; yaml.IsValueNonString(after) || after == "<<" {
			out.Style = yaml.DoubleQuotedStyle
		}
	default:
		text, _ := json.Marshal(after) // A number, true, false or null.
		out.Kind, out.Style, out.Value = yaml.ScalarNode, 0, string(text)
	}
	return out
}

// writtenOut returns a shallow copy of a node or, with an alias's own comments, of what that stands for.
func writtenOut(node *yaml.Node) *yaml.Node {
	out := *cmp.Or(node.Alias, node)
	out.HeadComment, out.LineComment, out.FootComment = node.HeadComment, node.LineComment, node.FootComment
	return &out
}

// anchors are those that have been printed so far, by name.
type anchors map[string]*yaml.Node

// printable returns a copy that means the same once printed. An alias whose anchor has been edited is written out.
func (a anchors) printable(node *yaml.Node, inBrackets bool) *yaml.Node {
	if node.Alias != nil && a[node.Value] == node.Alias {
		return node
	}
	out, source := writtenOut(node), cmp.Or(node.Alias, node)
	if a[out.Anchor] == source {
		out.Anchor = ""
	} else if out.Anchor != "" {
		a[out.Anchor] = source
	}
	out.Content, inBrackets = slices.Clone(out.Content), inBrackets || out.Style&yaml.FlowStyle != 0
	for i := range out.Content {
		out.Content[i] = a.printable(out.Content[i], inBrackets)
		child, key := out.Content[i], out.Content[i]
		if out.Kind == yaml.MappingNode {
			key = out.Content[i-i%2]
		}
		// The printer loses or misplaces a comment at the end of these lines, so it goes above them.
		inBlock := child.Style&yaml.FlowStyle == 0
		if len(child.Content) > 0 && inBlock {
			moveUp(&child.LineComment, key)
		}
		if key != child && (child.Anchor != "" || !inBlock) {
			moveUp(&key.LineComment, key)
		}
	}
	switch indented := strings.HasPrefix(out.Value, " ") || strings.HasPrefix(out.Value, "\t") || strings.HasPrefix(out.Value, "\n"); {
	case out.Tag == yaml.MergeTag:
		out.Tag = "" // Or it is printed.
	case out.Tag == yaml.NodeTagNull && out.Value == "" && inBrackets:
		out.Value = "null" // Or it is printed as an empty string.
	case indented && strings.Contains(out.Value, "\n"):
		out.Style = yaml.DoubleQuotedStyle // The printer gets the indentation of such a block wrong.
	case out.Style&yaml.FoldedStyle != 0:
		out.Style = yaml.LiteralStyle // And it adds line breaks to a folded one.
	}
	return out
}

func moveUp(comment *string, above *yaml.Node) {
	if *comment != "" {
		above.HeadComment, *comment = strings.TrimSpace(above.HeadComment+"\n"+*comment), ""
	}
}
