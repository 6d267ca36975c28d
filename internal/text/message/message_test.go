package message

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestMessages(t *testing.T) {
	for _, tc := range []struct{ got, want string }{
		{Clip("héllo", 6), "héllo"},
		{Clip("héllo", 5), "h..."},
		{Printable("a\x1b[0m\n\u202eé"), `a\x1b[0m\n\u202eé`},
		{QuoteAll(strings.Split("abcdefghijklmn", "")), `"a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l" and 2 more`},
		{Nearest("Selector", []string{"zones", "node-selector", "copy"}), "node-selector"},
	} {
		if tc.got != tc.want {
			t.Errorf("got %q, want %q", tc.got, tc.want)
		}
	}
}

func FuzzOutputIsPrintable(f *testing.F) {
	f.Add("a\x00\x1b\xff\u2028")
	f.Fuzz(func(t *testing.T, text string) {
		for _, out := range []string{Printable(text), Quote(text)} {
			if !utf8.ValidString(out) || strings.ContainsFunc(out, unicode.IsControl) {
				t.Errorf("got %q", out)
			}
		}
	})
}
