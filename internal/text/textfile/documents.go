package textfile

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Document is what stands between two lines of "---": one YAML value, or JSON values that follow one another.
type Document struct {
	// Text has whole lines, with Unix line ends.
	Text []byte
	// LinesBefore counts those of the file above Text.
	LinesBefore int

	// number counts from 1.
	number int
	// At the offset gapAt, gapLines lines have been taken out of Text.
	gapAt, gapLines int
}

// Split cuts a text into documents where kubectl does.
func Split(text []byte) ([]Document, error) {
	var documents []Document
	reader := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for lines := 0; ; {
		content, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, fmt.Errorf("document %d: %w", len(documents)+1, clipped{err})
		}
		// The reader leaves a separator in if nothing comes before it.
		if bytes.HasPrefix(content, []byte("---")) {
			_, content, _ = bytes.Cut(content, newline)
			lines++
		}
		documents = append(documents, Document{Text: content, LinesBefore: lines, number: len(documents) + 1})
		lines += bytes.Count(content, newline) + 1
	}
}

// Values returns the document as JSON, with its Lists whole.
func (d Document) Values(budget *Budget) ([][]byte, error) {
	budget.read += int64(len(d.Text))
	return d.values(budget)
}

func (d Document) values(budget *Budget) ([][]byte, error) {
	before := *budget
	values, err := budget.toJSON(d.Text)
	if err != nil {
		// Parsed again in its place, so that the error counts the lines of the file.
		_, inPlace := before.toJSON(slices.Concat(bytes.Repeat(newline, d.LinesBefore), d.Text[:d.gapAt], bytes.Repeat(newline, d.gapLines), d.Text[d.gapAt:]))
		return nil, fmt.Errorf("document %d: %w", d.number, clipped{cmp.Or(inPlace, err)})
	}
	return values, nil
}

// Documents is Budget.Documents for a text that is the whole input.
func Documents(text []byte) ([][]byte, error) { return new(Budget).Documents(text) }

// Documents returns each non-empty YAML document or JSON value of text as JSON, with Lists unwrapped.
func (b *Budget) Documents(text []byte) ([][]byte, error) {
	b.read += int64(len(text))
	return b.Embedded(text)
}

// Embedded is Documents for a string inside a document. That text has been read before, so it adds nothing to the budget.
func (b *Budget) Embedded(text []byte) ([][]byte, error) {
	documents, err := Split(text)
	var objects [][]byte
	for _, document := range documents {
		values, err := document.values(b)
		if err != nil {
			return nil, err
		}
		objects = append(objects, unwrap(values, maxListDepth)...)
	}
	return objects, err
}

// clipped shortens a parser's error, which may quote any amount of the input.
type clipped struct{ error }

func (c clipped) Error() string {
	const maxBytes = 800
	return message.Clip(c.error.Error(), maxBytes)
}

func (c clipped) Unwrap() error { return c.error }
