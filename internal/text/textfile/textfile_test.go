package textfile

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

const clean = "kind: A\nname: zoné\n---\nkind: B\n"

func utf16(t testing.TB, order unicode.Endianness) string {
	t.Helper()
	text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func parse(raw string) (string, error) {
	text, err := Read(strings.NewReader(raw), 1<<20)
	if err != nil {
		return "", err
	}
	documents, err := Documents(text)
	var all strings.Builder
	for _, document := range documents {
		value, err := canonical(document)
		if err != nil {
			return "", err
		}
		all.WriteString(value)
	}
	return all.String(), err
}

func TestSavedFormsReadAlike(t *testing.T) {
	const a, b = `{"kind":"A","name":"zoné"}`, `{"kind":"B"}`
	for name, raw := range map[string]string{
		"clean":                    clean,
		"CRLF":                     strings.ReplaceAll(clean, "\n", "\r\n"),
		"no final line end":        strings.TrimSpace(clean),
		"BOM":                      "\ufeff" + clean,
		"UTF-16 from PowerShell":   utf16(t, unicode.LittleEndian),
		"UTF-16 big endian":        utf16(t, unicode.BigEndian),
		"empty documents":          "---\n# Source: empty.yaml\n---\n" + clean + "---\n\n--- # end\n",
		"JSON documents":           a + "\n---\n" + b,
		"JSON stream":              a + "\n" + b,
		"JSON array, with tabs":    "[\n\t" + a + ",\n\t" + b + "\n]",
		"List":                     "kind: List\nitems:\n- " + a + "\n- " + b,
		"List in a List":           `{"kind":"List","items":[{"kind":"PodList","items":[` + a + `]},null,` + b + `]}`,
		"JSON after a separator":   "---\n" + a + "\n" + b,
		"a merged key, overridden": "<<: {kind: C, name: zoné}\nkind: A\n---\nkind: B",
	} {
		if got, err := parse(raw); got != a+b || err != nil {
			t.Errorf("%s: got %s, %v", name, got, err)
		}
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for name, c := range map[string]struct{ raw, want string }{
		"Latin-1":                {"kind: A\nname: zon\xe9\n", "line 2 is not text in UTF-8"},
		"binary":                 {"\x1f\x8b\x08\x00\x00", "line 1 is not text"},
		"tab in a later part":    {clean + "---\nkind: C\nspec:\n\ta: b\n", "document 3: yaml: line 8:"},
		"tab":                    {clean + "spec:\n\ta: b\n", "line 6: found character that cannot start any token"},
		"a Markdown fence":       {"```yaml\n" + clean + "```\n", "cannot start any token"},
		"a comment in JSON":      {"// export\n{\n\"kind\": \"A\"\n}", "line 3"},
		"documents in CR lines":  {strings.ReplaceAll(clean, "\n", "\r"), "ends with LF or CRLF"},
		"a chart in CR lines":    {strings.ReplaceAll("---\n# Source: a.yaml\n"+clean, "\n", "\r"), "ends with LF or CRLF"},
		"UTF-16 without a mark":  {strings.Join(strings.Split("kind: A\n", ""), "\x00"), "control characters"},
		"a mark in the middle":   {"\ufeffkind: A\n\ufeff---\nkind: B\n", "could not find expected ':'"},
		"Latin-1 after a mark":   {"\ufeffkind: A\nname: zon\xe9\n", "line 2 is not text in UTF-8"},
		"a line in CRLF":         {"---\r\nkind: A\r\n--- # B.\r\n---\r\nkind: B\r\na: b: c\r\n", "document 2: yaml: line 6:"},
		"repeated key":           {"kind: A\nkind: B\n", `key "kind" already set`},
		"repeated key and merge": {"<<: {a: b}\nspec: [{c: 1, c: 2}]\n", `key "c" already set`},
		"repeated JSON key":      {`{"spec":{"a":1,"a":2}}`, `duplicate field "spec.a"`},
		"broken JSON stream":     {`{"kind":"A"}` + "\n" + `{"kind":"B"`, "document 1"},
		"alias bomb":             {aliasBomb(), "excessive aliasing"},
	} {
		if _, err := parse(c.raw); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func aliasBomb() string {
	text := "a: &a [x]\n"
	for name := 'b'; name < 'm'; name++ {
		text += string(name) + ": &" + string(name) + " [" + strings.Repeat("*"+string(name-1)+",", 9) + "]\n"
	}
	return text
}

type endless struct{ read int }

func (e *endless) Read(buffer []byte) (int, error) {
	e.read += len(buffer)
	return len(buffer), nil
}

func TestReadStopsAtTheLimit(t *testing.T) {
	const limit = 1 << 20
	var input endless
	if _, err := Read(&input, limit); err == nil || !strings.Contains(err.Error(), "limit of 1 MiB") || input.read > limit+1 {
		t.Errorf("got %v after %d bytes", err, input.read)
	}
	if text, err := Read(strings.NewReader(strings.Repeat("#", limit)), limit); err != nil || len(text) != limit {
		t.Errorf("a file of exactly the limit: got %d bytes, %v", len(text), err)
	}
}

func FuzzDocuments(f *testing.F) {
	for _, seed := range []string{clean, utf16(f, unicode.LittleEndian), `[{"kind":"List","items":[1]}]`, "a: &a {b: c}\nd: {<<: *a, b: e}"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		text, err := Read(bytes.NewReader(raw), 1<<20)
		if err != nil {
			return
		}
		if !utf8.Valid(text) {
			t.Fatalf("Read returned %q", text)
		}
		documents, _ := Documents(text)
		for _, document := range documents {
			if !json.Valid(document) || string(document) == "null" {
				t.Fatalf("Documents returned %q", document)
			}
		}
	})
}
