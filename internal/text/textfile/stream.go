package textfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"

	"sigs.k8s.io/yaml"
)

const (
	batchBytes = 256 << 10
	maxWorkers = 8
)

// ErrNoList is the error about items that are not those of a List. kubectl prints the kind after them.
var ErrNoList = errors.New(`it has items, but no "kind: List": is it cut short?`)

// Stream reads the same values as Read and Documents, from input of any length, and holds only a few at a time.
type Stream[T any] struct {
	Budget *SharedBudget
	// MaxBytes is the limit for one value.
	MaxBytes int
	// Decode is called by several goroutines at once. Keys that JSON repeats within a value are for it to find.
	Decode func(value []byte) (T, error)
	// Keep gets the results in order, on the goroutine of Read.
	Keep func(T) error
}

// Read returns the first error in the input.
func (s Stream[T]) Read(reader io.Reader) error { return s.read(reader, batchBytes) }

// outcome is what became of one chunk. At most one of the errors is set, and follows the results.
type outcome[T any] struct {
	results             []T
	parseErr, decodeErr error
}

func (s Stream[T]) read(reader io.Reader, batchBytes int) error {
	var running []chan outcome[T]
	var failure error
	kept := 0
	// collect waits for the oldest chunks, until only so many are left.
	collect := func(left int) error {
		for ; len(running) > left; running = running[1:] {
			done := <-running[0]
			for _, result := range done.results {
				if kept++; failure == nil {
					failure = s.Keep(result)
				}
			}
			if failure = cmp.Or(failure, done.parseErr); failure == nil && done.decodeErr != nil {
				failure = fmt.Errorf("object %d: %w", kept+1, done.decodeErr)
			}
		}
		return failure
	}
	c := cutter{batchBytes: batchBytes, maxBytes: s.MaxBytes, emit: func(next chunk) error {
		done := make(chan outcome[T], 1)
		go func() { done <- s.convert(next) }()
		running = append(running, done)
		return collect(min(runtime.GOMAXPROCS(0), maxWorkers))
	}}
	cutErr := c.cut(reader)
	return cmp.Or(collect(0), cutErr)
}

func (s Stream[T]) convert(c chunk) (done outcome[T]) {
	values := c.items
	if len(c.Text) > 4*batchBytes || mayAlias(c.Text) {
		done.parseErr = s.Budget.With(func(budget *Budget) (err error) {
			values, err = c.parse(budget)
			return err
		})
	} else if values == nil {
		values, done.parseErr = c.parse(new(Budget))
	}
	for _, value := range unwrap(values, maxListDepth) {
		result, err := s.Decode(value)
		if done.decodeErr = err; err != nil {
			break
		}
		done.results = append(done.results, result)
	}
	return done
}

func (c chunk) parse(budget *Budget) ([][]byte, error) {
	// Nearly all of a dump is in one of these two forms, which are parsed only once.
	switch text := bytes.TrimSpace(c.Text); {
	case c.part == wholeDocument && !bytes.Contains(text, []byte(`List"`)) && json.Valid(text):
		return [][]byte{text}, nil
	case c.part == someItems && !mayAlias(text):
		// The kind comes last, so a List proves that the converter has read to the end.
		value, _ := yaml.YAMLToJSONStrict(text)
		if items, isList := itemsOf(value); isList {
			return items, nil
		}
	}
	values, err := c.Values(budget)
	if err == nil && c.part == restOfList {
		if _, isList := itemsOf(values[0]); !isList {
			return nil, ErrNoList
		}
	}
	return values, err
}
