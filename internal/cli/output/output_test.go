package output

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"sigs.k8s.io/yaml"
)

type note struct {
	Text  string `json:"text"`
	Bytes int64  `json:"bytes"`
}

func (n note) Print(p *Printer) {
	p.Linef("%s", n.Text)
	p.Table("", [][]string{{n.Text, "end"}})
}

func FuzzNoControlCharacterIsWritten(f *testing.F) {
	for _, seed := range []string{"plain", "\x1b[2J", "a\tb\nc\rd", "\u009b31m\x7f", "\u202egnp.exe", "\U000e0001", "\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, format := range []Format{"", JSON, YAML} {
			var out bytes.Buffer
			if err := format.Write(&out, note{Text: text}); err != nil {
				t.Fatal(err)
			}
			if !utf8.Valid(out.Bytes()) || strings.ContainsFunc(out.String(), func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
				t.Errorf("format %q wrote %q", format, &out)
			}
			var back note
			if format == "" && strings.Count(out.String(), "\n") != 2 {
				t.Errorf("two lines became %q", &out)
			} else if format == JSON && utf8.ValidString(text) && (json.Unmarshal(out.Bytes(), &back) != nil || back.Text != text) {
				t.Errorf("%q does not survive as %q", text, &out)
			}
		}
	})
}

func TestYAMLKeepsValues(t *testing.T) {
	want := note{Text: "0\x1b\u009b", Bytes: 1 << 40}
	var out bytes.Buffer
	var got note
	if err := YAML.Write(&out, want); err != nil || yaml.Unmarshal(out.Bytes(), &got) != nil || got != want || !strings.Contains(out.String(), "1099511627776") {
		t.Errorf("got %+v from %q, %v", got, &out, err)
	}
}

func TestShortenKeepsBothEnds(t *testing.T) {
	for text, want := range map[string]string{"123456789": "123456789", "1234567890": "123...890", "éééééé": "é...é"} {
		if got := Shorten(text, 9); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestBarsAndColorNeedATerminal(t *testing.T) {
	var out bytes.Buffer
	pipe, terminal := NewPrinter(&out), &Printer{Out: &out, Terminal: true, Color: true}
	pipe.Styledf(Red, "%s", pipe.Share(1, 4))
	terminal.Styledf(Red, "%s|%s|%s", terminal.Share(1, 2), terminal.Share(3, 2), terminal.Share(1, 0))
	if want := "25%\n\x1b[31m█████░░░░░ 50%|██████████ 150%|-\x1b[0m\n"; out.String() != want {
		t.Errorf("got %q, want %q", &out, want)
	}
}
