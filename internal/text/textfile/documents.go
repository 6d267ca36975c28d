package textfile

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

const (
	// maxErrorBytes shortens a parser's error, which may quote any amount of the input.
	maxErrorBytes = 800
	// maxListDepth keeps unwrapping linear: every level parses its content again.
	maxListDepth = 8
)

// Documents is Budget.Documents for a text that is the whole input.
func Documents(text []byte) ([][]byte, error) { return new(Budget).Documents(text) }

// Documents returns each non-empty YAML document or JSON value of text as JSON, with Lists unwrapped.
func (b *Budget) Documents(text []byte) ([][]byte, error) {
	b.earn(len(text))
	return b.Embedded(text)
}

// Embedded is Documents for a string inside a document. That text has been read before, so it adds nothing to the budget.
func (b *Budget) Embedded(text []byte) (objects [][]byte, _ error) {
	documents, err := Split(text)
	for _, document := range documents {
		values, err := document.values(b.toJSON)
		if err != nil {
			return nil, err
		}
		objects = append(objects, unwrap(values, maxListDepth)...)
	}
	return objects, err
}

// Document is what stands between two lines of "---": one YAML value, or JSON values that follow one another.
type Document struct {
	// Text has whole lines, with Unix line ends.
	Text []byte
	// LinesBefore and documentsBefore count what the file has above Text.
	LinesBefore, documentsBefore int
}

// Split cuts a text into documents where kubectl does.
func Split(text []byte) (documents []Document, _ error) {
	reader := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for lines := 0; ; {
		content, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, Document{documentsBefore: len(documents)}.failure(err)
		}
		// The reader leaves a separator in if nothing comes before it.
		if bytes.HasPrefix(content, separator) {
			_, content, _ = bytes.Cut(content, newline)
			lines++
		}
		documents = append(documents, Document{content, lines, len(documents)})
		lines += bytes.Count(content, newline) + 1
	}
}

// Values returns the document as JSON, with its Lists whole.
func (d Document) Values(budget *Budget) ([][]byte, error) {
	budget.earn(len(d.Text))
	return d.values(budget.toJSON)
}

func (d Document) values(convert func([]byte) ([][]byte, error)) ([][]byte, error) {
	values, err := convert(d.Text)
	if err != nil && !errors.Is(err, ErrExpansion) {
		// Parsed again in its place, so that the error counts the lines of the file.
		_, inPlace := convert(slices.Concat(bytes.Repeat(newline, d.LinesBefore), d.Text))
		err = cmp.Or(inPlace, err)
	}
	return values, d.failure(err)
}

func (d Document) failure(err error) error {
	if err == nil {
		return nil
	} else if len(err.Error()) > maxErrorBytes {
		err = errors.New(message.Clip(err.Error(), maxErrorBytes))
	}
	return fmt.Errorf("document %d: %w", d.documentsBefore+1, err)
}

func (b *Budget) toJSON(document []byte) ([][]byte, error) {
	if values, err := JSONValues(document); err == nil {
		for decoder := json.NewDecoder(bytes.NewReader(document)); err == nil && decoder.More(); {
			err = checkKeys(decoder, nil)
		}
		return values, err
	}
	found, err := inspect(document)
	if err != nil {
		return nil, err
	}
	if err := b.Spend(int(found.growth)); err != nil {
		return nil, fmt.Errorf("excessive aliasing: with its YAML aliases written out, %w: use fewer aliases, or smaller anchors", err)
	}
	value, err := yaml.YAMLToJSON(document)
	if err == nil && !json.Valid(value) {
		// Go reads no deeper JSON than this, and the converter can write it.
		err = errors.New("it is nested more than 10000 levels deep")
	}
	return [][]byte{value}, err
}

// JSONValues splits JSON values that follow one another, as jq prints them.
func JSONValues(document []byte) (values [][]byte, _ error) {
	for decoder := json.NewDecoder(bytes.NewReader(document)); ; {
		var value json.RawMessage
		if err := decoder.Decode(&value); errors.Is(err, io.EOF) {
			return values, nil
		} else if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
}

// checkKeys refuses the first repeated key in the next value. Kubernetes' strict decoder spells out the path to every one, however long.
func checkKeys(decoder *json.Decoder, path *field.Path) error {
	opening, err := decoder.Token()
	if _, nested := opening.(json.Delim); !nested {
		return err
	}
	for i, keys := 0, sets.New[json.Token](); decoder.More(); i++ {
		inner := path.Index(i)
		if opening == json.Delim('{') {
			key, _ := decoder.Token() // The value has been parsed before.
			if inner = path.Child(key.(string)); keys.Has(key) {
				return fmt.Errorf("duplicate field %q", inner)
			}
			keys.Insert(key)
		}
		if err := checkKeys(decoder, inner); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}

// unwrap replaces Lists and arrays by their items, and drops nulls.
func unwrap[Value ~[]byte](values []Value, depth int) (objects [][]byte) {
	for _, value := range values {
		if items, isList := itemsOf(value); isList && depth > 0 {
			objects = append(objects, unwrap(items, depth-1)...)
		} else if string(value) != "null" {
			objects = append(objects, value)
		}
	}
	return objects
}

func itemsOf(value []byte) (_ []json.RawMessage, isList bool) {
	var list struct {
		Kind  string            `json:"kind"`
		Items []json.RawMessage `json:"items"`
	}
	if bytes.HasPrefix(value, []byte("[")) {
		isList = json.Unmarshal(value, &list.Items) == nil
	} else if bytes.Contains(value, []byte(`List"`)) {
		isList = json.Unmarshal(value, &list) == nil && strings.HasSuffix(list.Kind, "List") && list.Items != nil
	}
	return list.Items, isList
}
