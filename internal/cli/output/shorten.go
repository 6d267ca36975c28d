package output

import "strings"

// Shorten cuts the middle out of text that is over limit bytes. A path ends with its key
// and a message with its remedy, so both ends matter.
func Shorten(text string, limit int) string {
	const gap = "..."
	if len(text) <= limit {
		return text
	}
	half := max(limit-len(gap), 0) / 2
	// A cut may split a character.
	return strings.ToValidUTF8(text[:half], "") + gap + strings.ToValidUTF8(text[len(text)-half:], "")
}
