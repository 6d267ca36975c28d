// Package textfile reads YAML and JSON as kubectl does, within limits on size.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var newline, separator = []byte("\n"), []byte("---")

// ReadFile is Read for a path.
func ReadFile(path string, maxBytes int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return Read(file, maxBytes)
}

// Read returns UTF-8 text with no byte order mark. It stops reading at maxBytes.
func Read(reader io.Reader, maxBytes int) ([]byte, error) {
	limited := &io.LimitedReader{R: reader, N: int64(maxBytes) + 1}
	text, err := io.ReadAll(newTextReader(limited))
	if limited.N == 0 {
		return nil, fmt.Errorf("larger than the limit of %d MiB", maxBytes>>20)
	}
	return text, err
}

// textReader gives UTF-8, and counts its lines for errors.
type textReader struct {
	decoded io.Reader
	lines   int
}

// newTextReader refuses bytes that are not text, where kubectl replaces them: adopt would print the damage.
func newTextReader(reader io.Reader) *textReader {
	return &textReader{decoded: transform.NewReader(reader, transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator))}
}

func (r *textReader) Read(buffer []byte) (int, error) {
	count, err := r.decoded.Read(buffer)
	r.lines += bytes.Count(buffer[:count], newline)
	if errors.Is(err, encoding.ErrInvalidUTF8) {
		err = fmt.Errorf("line %d is not text in UTF-8 or UTF-16: save the file as UTF-8", r.lines+1)
	}
	return count, err
}
