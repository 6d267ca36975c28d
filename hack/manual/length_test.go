package manual_test

import (
	"bytes"
	"io/fs"
	"testing"
)

// maxWords keeps the manual short enough to be read. Words are counted as by wc -w.
const maxWords = 25_000

func TestTheManualStaysShort(t *testing.T) {
	words := 0
	for _, page := range append(glob(t, "docs/*.md"), "README.md") {
		text, err := fs.ReadFile(repository, page)
		if err != nil {
			t.Fatal(err)
		}
		words += len(bytes.Fields(text))
	}
	if words > maxWords {
		t.Errorf("the manual has %d words, over the limit of %d: rewrite the pages that grew", words, maxWords)
	}
}
