// Package message makes other people's text safe to put in reasons, Events and
// terminals.
package message

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// Long enough for any label key, the longest name that a message must show whole.
	maxQuotedBytes = 320
	maxListed      = 12
	ellipsis       = "..."
)

// Quote returns text as a quoted literal of bounded length.
func Quote(text string) string {
	return strconv.Quote(Clip(text, maxQuotedBytes))
}

// QuoteAll quotes the first few entries and counts the rest.
func QuoteAll(entries []string) string {
	var quoted []string
	for _, entry := range entries[:min(len(entries), maxListed)] {
		quoted = append(quoted, Quote(entry))
	}
	list := strings.Join(quoted, ", ")
	if rest := len(entries) - len(quoted); rest > 0 {
		list += " and " + strconv.Itoa(rest) + " more"
	}
	return list
}

// Clip shortens text to at most limit bytes without splitting a character.
func Clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	end := max(limit-len(ellipsis), 0)
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + ellipsis
}

// Printable escapes control characters and replaces invalid UTF-8, leaving one line.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// Nearest returns the candidate that is fewest edits away from a mistyped name.
func Nearest(typed string, candidates []string) string {
	typed = strings.ToLower(Clip(typed, maxQuotedBytes))
	nearest, fewest := "", -1
	for _, candidate := range candidates {
		if edits := distance(typed, strings.ToLower(candidate)); fewest < 0 || edits < fewest {
			nearest, fewest = candidate, edits
		}
	}
	return nearest
}

// distance counts insertions and deletions. A changed letter costs two, which
// favours names that contain what was typed: "selector" finds "node-selector".
func distance(a, b string) int {
	common := make([]int, len(b)+1)
	for i := range len(a) {
		diagonal := 0
		for j := range len(b) {
			above := common[j+1]
			if a[i] == b[j] {
				common[j+1] = diagonal + 1
			} else {
				common[j+1] = max(above, common[j])
			}
			diagonal = above
		}
	}
	return len(a) + len(b) - 2*common[len(b)]
}
