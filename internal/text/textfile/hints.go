package textfile

import (
	"bytes"
	"fmt"
	"regexp"
)

// slips are what people paste or type, and the parser reports only as a bad character or a bad mapping.
var slips = []struct {
	pattern *regexp.Regexp
	cause   string
}{
	{regexp.MustCompile("(?m)^```"), "is a Markdown fence: remove it"},
	{regexp.MustCompile(`(?m)^[ \t]*//`), "is a // comment, which neither JSON nor YAML allows"},
	{regexp.MustCompile(`(?m)^ *\x{a0}|:\x{a0}`), "has a no-break space: replace it with a plain one"},
	{regexp.MustCompile(`(?m)^ *\t+[\w-]`), "is indented with a tab: use spaces"},
}

// withHint adds a likely cause to the error of a document that starts on the file's first line.
func withHint(err error, document []byte) error {
	for _, slip := range slips {
		if at := slip.pattern.FindIndex(document); at != nil {
			return fmt.Errorf("%w (line %d %s)", err, bytes.Count(document[:at[0]], []byte("\n"))+1, slip.cause)
		}
	}
	return err
}
