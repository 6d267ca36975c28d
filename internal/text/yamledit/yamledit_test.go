package yamledit

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/zone-scheduler/zone-scheduler/internal/text/textfile"
)

func parse(text []byte) ([]Object, error) {
	documents, err := textfile.Documents(text)
	objects := make([]Object, len(documents))
	for i, document := range documents {
		err = cmp.Or(err, utiljson.Unmarshal(document, &objects[i]))
	}
	return objects, err
}

// withName sets spec.name, and appends to spec.list if there is one.
func withName(text, name string) (string, error) {
	objects, err := parse([]byte(text))
	if err != nil {
		return "", err
	}
	for _, object := range objects {
		spec, _ := object["spec"].(Object)
		if spec == nil {
			spec = Object{}
			object["spec"] = spec
		}
		if list, found := spec["list"].([]any); found {
			spec["list"] = append(list, Object{"id": name})
		} else {
			spec["name"] = name
		}
	}
	out, err := Rewrite([]byte(text), objects)
	if got, _ := parse(out); err == nil && !reflect.DeepEqual(got, objects) {
		panic(fmt.Sprintf("%q means %v, want %v", out, got, objects))
	}
	return string(out), err
}

var cases = map[string]struct{ text, want string }{
	"a plain value":        {"spec:\n  name: old # Why.\n", "spec:\n  name: new # Why.\n"},
	"single quotes":        {"spec: {é: é, name: 'it''s'}", "spec: {é: é, name: 'new'}\n"},
	"a folded value":       {"spec:\n  name: >- # a\n    a\n    b\n  c: d\n", "spec:\n  name: |- # a\n    new\n  c: d\n"},
	"a value on two lines": {"spec:\n  name: \"a \\\"\n    b\"\n", "spec:\n  name: \"new\"\n"},
	"a tag":                {"spec: !!map\n  name: !!str 1\n", "spec:\n  name: !!str new\n"},
	"null":                 {"spec: ~ # None.\n", "# None.\nspec:\n  name: new\n"},
	"nothing":              {"spec: # None.\nb: c", "spec: # None.\n  name: new\nb: c\n"},
	"nothing, in brackets": {"{spec: {name}}\n---\n{spec: , b: }", "{spec: {name: new}}\n---\n{spec: {name: new}, b: null}\n"},
	"no map":               {"# Head.\nkind: A\n", "# Head.\nkind: A\nspec:\n  name: new\n"},
	"comments all over":    {"# Head.\n\n# Z.\nz: 1 # One.\nspec: # Spec.\n  # B.\n  b: c\n# Foot.\n", "# Head.\n\n# Z.\nz: 1 # One.\nspec: # Spec.\n  # B.\n  b: c\n  name: new\n# Foot.\n"},
	"a list":               {"spec:\n  list:\n  - id: a # First.\n  b: c\n", "spec:\n  list:\n  - id: a # First.\n  - id: new\n  b: c\n"},
	"an indented list":     {"spec:\n  list:\n    - {id: [a, ], }", "spec:\n  list:\n    - {id: [a]}\n    - id: new\n"},
	"lists in brackets":    {"spec: {list: []}\n---\nspec: {list: [{id: a},]}", "spec: {list: [{id: new}]}\n---\nspec: {list: [{id: a}, {id: new}]}\n"},
	"an anchor in use":     {"spec: &s\n  a: b\nother: *s # Why.\nmore: *s\n", "spec:\n  a: b\n  name: new\n# Why.\nother: &s\n  a: b\nmore: *s\n"},
	"an alias":             {"base: &s\n  b: &c c\n  a: *c\nspec: *s # Why.\n", "base: &s\n  b: &c c\n  a: *c\n# Why.\nspec:\n  b: c\n  a: *c\n  name: new\n"},
	"an anchored value":    {"spec: {name: &n old}\nother: *n\n", "spec: {name: new}\nother: &n old\n"},
	"aliases that agree":   {"- spec: &s {a: b}\n- spec: *s\n", "- spec: {a: b, name: new}\n- spec: {a: b, name: new}\n"},
	"a merged value":       {"base: &b {name: old}\nspec:\n  <<: *b # Why.\n", "base: &b {name: old}\nspec:\n  <<: *b # Why.\n  name: new\n"},
	"a merged map":         {"base: &b {spec: {a: 1, b: 'no', c: [null]}}\n<<: *b\n", "base: &b {spec: {a: 1, b: 'no', c: [null]}}\n<<: *b\nspec:\n  a: 1\n  b: \"no\"\n  c:\n  - null\n  name: new\n"},
	"a merged anchor":      {"spec: &s {a: b}\nother: {<<: [*s]}\n", "spec: {a: b, name: new}\nother: {<<: [&s {a: b}]}\n"},
	"a List":               {"kind: List\nitems:\n- z: 1\n-\n- a: 2\n", "kind: List\nitems:\n- z: 1\n  spec:\n    name: new\n-\n- a: 2\n  spec:\n    name: new\n"},
	"a JSON stream":        {"{\"z\":\"<\\/\\ud83d\\ude80\",\"a\":1e3}\n\t{\n\t\"spec\": {}\n}\n", "{\"z\":\"</🚀\",\"a\":1e3,\"spec\":{\"name\":\"new\"}}\n{\n    \"spec\": {\n        \"name\": \"new\"\n    }\n}\n"},
	"CRLF":                 {"spec:\r\n  a: b\r\n---\r\nspec: {}\r\n", "spec:\n  a: b\n  name: new\n---\nspec: {name: new}\n"},
	"a Unicode line break": {"a: \"b\u2028c\"\nspec: {}", "a: \"b\\Lc\"\nspec: {name: new}\n"},
	"separators":           {"--- # First.\nspec: {}\n--- # Next.\n---\n# None.\n---\nspec:   {name: new}\n...\n", "--- # First.\nspec: {name: new}\n--- # Next.\n---\n# None.\n---\nspec:   {name: new}\n...\n"},
}

func TestCommentsAndOrderAreKept(t *testing.T) {
	for name, c := range cases {
		if got, err := withName(c.text, "new"); got != c.want || err != nil {
			t.Errorf("%s: got %q, %v, want %q", name, got, err, c.want)
		}
	}
}

func TestAValueStaysText(t *testing.T) {
	for _, value := range []string{"", "no", "on", "y", "~", "<<", "=", "012", "0o7", "1_000", "1:30", "a\n", " a\nb", "a \nb", strings.Repeat("a  word ", 40), "Null", "010", "1e3", "2026-01-02", "a: b", "a #b", "*a", "a\nb: c", "'\"\\", "\x1b\x7f\u0085\u2028\ufeff🚀", " a "} {
		for name, c := range cases {
			if _, err := withName(c.text, value); err != nil {
				t.Errorf("%q in %s: %v", value, name, err)
			}
		}
	}
}

func TestOtherValuesMeanTheSame(t *testing.T) {
	values := []string{
		"", "~", "no", "on", "Y", "1e3", "012", "0o12", "0x1F", "1_000", "1:30", "1.0", "2026-01-02", "2026-01-02T03:04:05Z", "=", "<<", "a:b", "a,b", "-a", "?a", "🚀",
		"'no'", `"on"`, "'1e3'", `"012"`, "!!str 012", "!!str no", "!!binary aGk=", `"\ta\n"`, `"\0\e\u00a0"`, strings.Repeat("a  word ", 40),
		"a\n      b\n\n      c", "'a\n\n      b'", "{a, b: , no: on}", "[a: b, 1:30, 2026-01-02T03:04:05Z, http://a]",
	}
	for _, header := range []string{"|2", "|-2", "|+2", ">2", ">-2", ">+2"} {
		for _, lines := range []string{"a\nb", "a\n\nb\n\n", "a\n  b\nc", "  a\nb", "\na", "\ta\nb", "a \nb ", "# a\n---\n...", "", "\n"} {
			values = append(values, header+"\n    "+strings.ReplaceAll(lines, "\n", "\n    "))
		}
	}
	for _, value := range values {
		for _, form := range []string{"a:\n  b: %s\nspec: {}\n", "spec: {}\na:\n  - %s\n", "a: &a\n  b: %s\nspec: [*a]\n"} {
			if _, err := withName(fmt.Sprintf(form, value), "new"); err != nil {
				t.Errorf("%q: %v", fmt.Sprintf(form, value), err)
			}
		}
	}
}

func TestIndentationCountsAsGrowth(t *testing.T) {
	deep := strings.Repeat("[", 3000) + strings.Repeat("1,", 3000) + "1" + strings.Repeat("]", 3000)
	for _, text := range []string{"{\n\"a\": " + deep + "}", "<<: {spec: {a: " + deep + "}}"} {
		if got, err := withName(text, "new"); !errors.Is(err, textfile.ErrExpansion) {
			t.Errorf("%.20q: got %d bytes, %v", text, len(got), err)
		}
	}
}

func TestWhatCannotBeWrittenIsAnError(t *testing.T) {
	// Kubernetes reads a string in the first, and lets the merge win in the second. kyaml does neither.
	for _, text := range []string{"a: ! 12\n", "spec: {name: a, <<: {name: b}}\n"} {
		if got, err := withName(text, "new"); !errors.Is(err, ErrUnusual) || got != "" {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
	if _, err := Rewrite([]byte("a: &a {b: c}\nspec: {<<: *a}"), []Object{{"a": Object{"b": "c"}, "spec": Object{}}}); !errors.Is(err, ErrUnusual) {
		t.Errorf("removing a key: got %v", err)
	}
}

// kyaml's parser drops a comment right after an opening bracket, so there is no such line here.
func TestACommentSurvives(t *testing.T) {
	for _, spec := range []string{
		"", " ~", " {}", " *base", "\n  <<: *base", " &spec\n  name: a\nother: *spec", "\n  name:", "\n  name:\n  z: 1", "\n  name: *text", "\n  name:\n    a",
		"\n  list:\n  - *base\n  - a: b\n    c:\n    - d", "\n  list: []", " {a: b,\n  c: [d,\n    e,\n  ],\n}", "\n  {a: b}", "\n  a:\n    &a\n    b: c",
	} {
		for _, tail := range []string{"", "\nlast: *base"} {
			lines := strings.Split("base: &base\n  name: &text b\nspec:"+spec+tail, "\n")
			for i := range lines {
				for _, comment := range []string{" # Why.", "\n# Why.", "\n  # Why.", "\n\n# Why.\n"} {
					text := strings.Join(lines[:i+1], "\n") + comment + "\n" + strings.Join(lines[i+1:], "\n")
					if got, err := withName(text, "new"); err != nil || !strings.Contains(got, "# Why.") {
						t.Errorf("%q: got %q, %v", text, got, err)
					}
				}
			}
		}
	}
}

// FuzzRewrite looks for a crash, and for a lost comment, which parsing the result would not show.
func FuzzRewrite(f *testing.F) {
	for _, c := range cases {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		// The parser drops a comment above some keys that no manifest has, such as an empty one.
		for _, first := range []string{"", "# First.\nfirst: 1\n"} {
			objects, _ := parse([]byte(first + text))
			if slices.ContainsFunc(objects, func(object Object) bool { return object == nil }) {
				continue
			}
			if got, err := withName(first+text, "new"); err == nil && first != "" && !strings.HasPrefix(got, "# First.\n") {
				t.Fatalf("got %q", got)
			}
		}
	})
}
