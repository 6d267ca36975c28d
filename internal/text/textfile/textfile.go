// Package textfile reads YAML and JSON as editors and shells really save them.
package textfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadFile is Read for a path.
func ReadFile(path string, maxBytes int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return Read(file, maxBytes)
}

// Read returns UTF-8 text with Unix line ends and no byte order mark. It stops reading at maxBytes.
func Read(reader io.Reader, maxBytes int) ([]byte, error) {
	raw, err := io.ReadAll(io.LimitReader(reader, int64(maxBytes)+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > maxBytes {
		return nil, fmt.Errorf("larger than the limit of %d MiB", maxBytes>>20)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(withoutMark(raw).NewDecoder()), raw)
	if err != nil {
		return nil, fmt.Errorf("not text in UTF-8 or UTF-16: %w", err)
	}
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	// Files that were joined with cat keep their marks.
	text = bytes.ReplaceAll(text, []byte("\n\ufeff"), []byte("\n"))
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) || bytes.ContainsRune(line, 0) {
			return nil, fmt.Errorf("line %d is not text in UTF-8 or UTF-16: save the file as UTF-8", number)
		}
	}
	return text, nil
}

// withoutMark guesses the encoding as YAML prescribes, from the zero byte of a first ASCII character.
func withoutMark(raw []byte) encoding.Encoding {
	switch {
	case len(raw) >= 2 && raw[0] == 0 && raw[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case len(raw) >= 2 && raw[0] != 0 && raw[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	}
	return encoding.Nop
}
