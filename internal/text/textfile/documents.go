package textfile

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Documents is Budget.Documents for a text that is the whole input.
func Documents(text []byte) ([][]byte, error) { return new(Budget).Documents(text) }

// Documents returns each non-empty YAML document or JSON value of text as JSON, with Lists unwrapped.
func (b *Budget) Documents(text []byte) ([][]byte, error) {
	b.read += int64(len(text))
	return b.Embedded(text)
}

// Embedded is Documents for a string inside a document. That text has been read before, so it adds nothing to the budget.
func (b *Budget) Embedded(text []byte) ([][]byte, error) {
	var documents [][]byte
	reader := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for number, end := 1, 0; ; number++ {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, clipped{err})
		}
		// The reader ends the last line if the file does not.
		content := bytes.TrimSuffix(document, []byte("\n"))
		start := end + max(bytes.Index(text[end:], content), 0)
		end = min(start+len(content), len(text))
		before := *b
		values, err := b.toJSON(document)
		if err != nil {
			// Parsed again in its place, so that the error counts the lines of the file.
			document = append(bytes.Repeat([]byte("\n"), bytes.Count(text[:start], []byte("\n"))), document...)
			_, inPlace := before.toJSON(document)
			return nil, fmt.Errorf("document %d: %w", number, withHint(clipped{cmp.Or(inPlace, err)}, document))
		}
		for _, value := range values {
			documents = append(documents, unwrap(value)...)
		}
	}
}

// hiddenSeparator is one that the parser sees and the splitter does not. It would
// let a %TAG directive through, whose text the parser copies for every use.
var hiddenSeparator = regexp.MustCompile(`[\x{85}\x{2028}\x{2029}]---[\s\x{85}\x{2028}\x{2029}]`)

func (b *Budget) toJSON(document []byte) ([][]byte, error) {
	if values, ok := jsonStream(document); ok {
		return values, checkJSONKeys(values)
	}
	if bytes.Contains(document, []byte("%TAG")) && hiddenSeparator.Match(document) {
		return nil, errors.New(`"---" follows a Unicode line break: give it a line of its own`)
	}
	if err := b.spendOnAliases(document); err != nil {
		return nil, err
	}
	value, err := yaml.YAMLToJSONStrict(document)
	if err != nil && onlyOverridesMerge(document) {
		value, err = yaml.YAMLToJSON(document)
	}
	if err != nil {
		return nil, err
	}
	// Go reads no deeper JSON than this, and the converter can write it.
	if !json.Valid(value) {
		return nil, errors.New("it is nested more than 10000 levels deep")
	}
	return [][]byte{value}, checkRest(document)
}

// clipped shortens a parser's error, which may quote any amount of the input.
type clipped struct{ error }

func (c clipped) Error() string {
	const maxBytes = 800
	return message.Clip(c.error.Error(), maxBytes)
}

func (c clipped) Unwrap() error { return c.error }
