package textfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"

	yamlv2 "go.yaml.in/yaml/v2"
	"sigs.k8s.io/yaml"
)

// hiddenSeparator is one that the parser sees and Split does not. It would
// let a %TAG directive through, whose text the parser copies for every use.
var hiddenSeparator = regexp.MustCompile(`[\r\x{85}\x{2028}\x{2029}]---[\s\x{85}\x{2028}\x{2029}]`)

func (b *Budget) toJSON(document []byte) ([][]byte, error) {
	if values, err := JSONValues(document); err == nil {
		return values, checkJSONKeys(values)
	}
	if bytes.Contains(document, []byte("%TAG")) && hiddenSeparator.Match(document) {
		return nil, errors.New(`"---" follows a Unicode line break: give it a line of its own`)
	}
	if err := checkOneValue(document); err != nil {
		return nil, err
	}
	convert := yaml.YAMLToJSONStrict
	if mayAlias(document) || bytes.Contains(document, []byte("<<")) {
		m := meter{trial: *b}
		if err := m.measure(document); err != nil {
			return nil, err
		}
		*b = m.trial
		// The strict converter takes a key that overrides a merged one for a repeat.
		if m.merges {
			convert = yaml.YAMLToJSON
		}
	}
	value, err := convert(document)
	if err == nil && !json.Valid(value) {
		// Go reads no deeper JSON than this, and the converter can write it.
		err = errors.New("it is nested more than 10000 levels deep")
	}
	return [][]byte{value}, err
}

// checkOneValue fails if more follows a document's first value. The converter
// stops there, so a JSON stream with a typing mistake would lose its tail unseen.
func checkOneValue(document []byte) error {
	decoder := yamlv2.NewDecoder(bytes.NewReader(document))
	err := decoder.Decode(&skippedValue{})
	if err == nil {
		err = decoder.Decode(&skippedValue{})
	}
	switch {
	case err == nil:
		return errors.New(`more follows the first value: put "---" between documents, on a line that ends with LF or CRLF`)
	case errors.Is(err, io.EOF):
		return nil
	}
	return err
}

type skippedValue struct{}

func (*skippedValue) UnmarshalYAML(func(any) error) error { return nil }
