package textfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
)

const bufferBytes = 64 << 10

// jsonCutter walks the top level of a value by tokens, and reads all below it as raw values.
type jsonCutter struct {
	*cutter
	decoder *json.Decoder
	// limit is renewed for each item.
	limit io.LimitedReader
}

// cutJSON reads JSON objects and arrays, and returns what follows them.
func (c *cutter) cutJSON(text *textReader) (rest io.Reader, err error) {
	input := bufio.NewReaderSize(text, bufferBytes)
	start, _ := input.Peek(bufferBytes) // The next read meets the error again.
	if _, err := JSONValues(start); err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
		return input, nil
	}
	j := &jsonCutter{cutter: c, limit: io.LimitedReader{R: input, N: int64(c.maxBytes)}}
	j.decoder = json.NewDecoder(&j.limit)
	for err == nil && j.decoder.More() && (j.startsWith('{') || j.startsWith('[')) {
		err = j.value()
	}
	pending, _ := io.ReadAll(j.decoder.Buffered())
	buffered, _ := input.Peek(input.Buffered())
	c.next.LinesBefore = text.lines - bytes.Count(pending, newline) - bytes.Count(buffered, newline)
	line := c.next.LinesBefore + 1 + bytes.Count(pending[:len(pending)-len(bytes.TrimLeft(pending, ", \t\r\n"))], newline)
	_, invalid := errors.AsType[*json.SyntaxError](err)
	switch ended := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF); {
	case ended && j.limit.N == 0:
		return nil, c.tooLarge(line)
	case ended:
		return nil, fmt.Errorf("the JSON from line %d on has no end: is it cut short?", line)
	case invalid:
		return nil, fmt.Errorf("the JSON from line %d on: %w", line, err)
	}
	return io.MultiReader(bytes.NewReader(pending), input), err
}

func (j *jsonCutter) startsWith(char byte) bool {
	var first [1]byte
	_, _ = j.decoder.Buffered().Read(first[:]) // More has skipped the white space.
	return first[0] == char
}

func (j *jsonCutter) value() error {
	opening, err := j.decoder.Token()
	if j.limit.N = int64(j.maxBytes); opening == json.Delim('[') {
		j.next.Text, err = j.items()
	} else if err == nil {
		j.next.Text, err = j.fields()
	}
	if err != nil {
		return err
	}
	return j.flush(0)
}

// fields reads an object after its opening brace, and returns it without the items that it has emitted.
func (j *jsonCutter) fields() ([]byte, error) {
	var fields [][]byte
	for j.decoder.More() {
		key, err := j.decoder.Token()
		var value json.RawMessage
		if err == nil && key == "items" {
			value, err = j.listed()
		} else if err == nil {
			err = j.decoder.Decode(&value)
		}
		if err != nil {
			return nil, err
		}
		name, _ := json.Marshal(key) // It is a string.
		fields = append(fields, slices.Concat(name, []byte(":"), value))
	}
	return j.closed("{%s}", fields)
}

// listed reads the value of the key "items".
func (j *jsonCutter) listed() ([]byte, error) {
	switch opening, err := j.decoder.Token(); {
	case err != nil || opening == nil:
		return []byte("null"), err
	case opening != json.Delim('['):
		return nil, errors.New("items: want a list of objects")
	}
	return j.items()
}

// items reads an array after its opening bracket, and returns it without those that it has emitted.
func (j *jsonCutter) items() ([]byte, error) {
	var batch [][]byte
	for size := 0; j.decoder.More(); j.limit.N = int64(j.maxBytes) {
		var item json.RawMessage
		if err := j.decoder.Decode(&item); err != nil {
			return nil, err
		}
		if size >= j.batchBytes {
			if err := j.emit(chunk{items: batch}); err != nil {
				return nil, err
			}
			batch, size, j.next.part = nil, 0, restOfList
		}
		batch, size = append(batch, item), size+len(item)
	}
	return j.closed("[%s]", batch)
}

func (j *jsonCutter) closed(brackets string, entries [][]byte) ([]byte, error) {
	_, err := j.decoder.Token()
	return fmt.Appendf(nil, brackets, bytes.Join(entries, []byte(","))), err
}
