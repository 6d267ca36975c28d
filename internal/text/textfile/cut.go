package textfile

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
)

// chunk is a piece of a stream that can be parsed on its own: a Document, or else items that are JSON already.
type chunk struct {
	Document
	part  part
	items [][]byte
}

type part int

const (
	wholeDocument part = iota
	// someItems is a batch of a long List's items, and restOfList is that List without its batches.
	someItems
	restOfList
)

// cutter takes the items out of long Lists, in batches. kubectl prints a cluster as one List,
// and Kubernetes' readers parse a document at once, which takes thirty times its size.
type cutter struct {
	batchBytes, maxBytes int
	emit                 func(chunk) error

	// next has what is left of the current document.
	next chunk
}

// cut takes input for JSON as long as it is that, and the rest for YAML, as kubectl does.
func (c *cutter) cut(reader io.Reader) error {
	c.next.number = 1
	rest, err := c.cutJSON(newTextReader(bufio.NewReaderSize(reader, bufferBytes)))
	if err != nil {
		return err
	}
	return c.cutYAML(rest)
}

// flush emits what is left of the document. The next one starts below so many lines.
func (c *cutter) flush(linesBefore int) error {
	rest := c.next
	c.next = chunk{Document: Document{LinesBefore: linesBefore, number: rest.number}}
	if len(rest.Text) == 0 {
		return nil
	}
	return c.emit(rest)
}

func (c *cutter) tooLarge(line int) error {
	return fmt.Errorf("line %d: one object is larger than the limit of %d MiB; a List may be, but only as kubectl get prints it", line, c.maxBytes>>20)
}

var (
	separator = regexp.MustCompile(`^---\s*(#|$)`)
	itemsKey  = regexp.MustCompile(`^"?items"?:(\s+#.*|\s*)$`)
)

// cutYAML goes by indentation alone. A cut in a wrong place can only be inside quotes or brackets, where it leaves a chunk that does not parse.
func (c *cutter) cutYAML(input io.Reader) (err error) {
	lines := bufio.NewScanner(input)
	lines.Buffer(nil, c.maxBytes)
	// dashes is how far the items are indented, or -1 before the first.
	inItems, inKYAML, dashes, listEnded := false, false, -1, false
	number := c.next.LinesBefore + 1
	for ; err == nil && lines.Scan(); number++ {
		line := lines.Bytes()
		content := bytes.TrimLeft(line, " ")
		indent := len(line) - len(content)
		full := len(c.next.Text)-c.next.gapAt >= c.batchBytes
		switch {
		case len(content) == 0 || content[0] == '#' || inItems && dashes >= 0 && indent > dashes:
		case bytes.HasPrefix(line, []byte("---")):
			if !separator.Match(line) {
				return fmt.Errorf(`line %d: give "---" a line of its own`, number)
			}
			begun := len(c.next.Text) > 0
			if err, inItems, inKYAML, listEnded = c.flush(number), false, false, false; begun {
				c.next.number++
			}
			continue
		case inItems && (dashes < 0 || indent == dashes) && (string(content) == "-" || bytes.HasPrefix(content, []byte("- "))):
			if dashes >= 0 && full {
				// A later item may use an anchor, so those stay together.
				if inItems = !hasAnchor(c.next.Text); inItems {
					err = c.emitItems("items:\n", "kind: List\n")
				}
			}
			dashes = indent
		case c.next.gapAt == 0 && itemsKey.Match(line):
			inItems, dashes, c.next.gapAt = true, -1, len(c.next.Text)+len(line)+1
		case c.next.gapAt == 0 && string(line) == "  items: [{":
			// This is how kubectl get -o kyaml prints a List.
			inKYAML, c.next.gapAt = true, len(c.next.Text)+len(line)+1
		case inKYAML && full && string(line) == "  }, {":
			err = c.emitItems("{items: [{\n", "}], kind: List}\n")
			c.next.gapLines++
			continue
		case inKYAML && indent <= 2:
			inKYAML = string(line) == "  }, {"
		case listEnded && bytes.HasPrefix(line, []byte("apiVersion: ")) && bytes.HasPrefix(c.next.Text, []byte("apiVersion: ")):
			// kubectl starts no document with "---", so appending to a file with ">>" leaves none between two Lists.
			err, listEnded = c.flush(number-1), false
		default:
			inItems, listEnded = false, listEnded || string(line) == "kind: List"
		}
		if c.next.Text = append(append(c.next.Text, line...), '\n'); len(c.next.Text) > c.maxBytes {
			return c.tooLarge(number)
		}
	}
	if err = cmp.Or(err, lines.Err()); errors.Is(err, bufio.ErrTooLong) {
		return c.tooLarge(number)
	} else if err != nil {
		return err
	}
	return c.flush(number)
}

// emitItems moves the YAML items that have been read into a List of their own.
func (c *cutter) emitItems(opening, closing string) error {
	head, items := c.next.Text[:c.next.gapAt], c.next.Text[c.next.gapAt:]
	batch := Document{
		Text:        slices.Concat([]byte(opening), items, []byte(closing)),
		LinesBefore: c.next.LinesBefore + bytes.Count(head, newline) - 1 + c.next.gapLines, number: c.next.number,
	}
	c.next.Text, c.next.part = head, restOfList
	c.next.gapLines += bytes.Count(items, newline)
	return c.emit(chunk{Document: batch, part: someItems})
}
