package output

import "strings"

// Shorten cuts the middle out of text that is over limit bytes. It keeps both ends, because a field's path
// ends with its key, and an error message with its remedy.
func Shorten(text string, limit int) string {
	const gap = "..."
	if len(text) <= limit {
		return text
	}
	half := max(limit-len(gap), 0) / 2
	// A cut may split a multi-byte character, whose remains are dropped.
	return strings.ToValidUTF8(text[:half], "") + gap + strings.ToValidUTF8(text[len(text)-half:], "")
}
