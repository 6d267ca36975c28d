package textfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"sync"

	yamlv3 "go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// Any input may grow by freeBytes, and by growthFactor times its own size.
	freeBytes    = 8 << 20
	growthFactor = 4
	// maxEarnedBytes keeps a long dump from saving up for one huge document.
	maxEarnedBytes = 64 << 20
	// valueBytes is what a value costs beside its text: even an empty one takes memory.
	valueBytes = 16
)

// ErrExpansion is the cause of an error about input that would outgrow its Budget.
var ErrExpansion = fmt.Errorf("the input would grow by more than the limit of %d MiB plus %d times its size", freeBytes>>20, growthFactor)

// Budget limits how much input may grow by using one piece of text many times, as YAML aliases do.
// All the files and goroutines of a command share one. The zero value is ready to use.
type Budget struct {
	mu sync.Mutex
	// balance is what has been earned by reading, less what has been spent.
	balance int
}

// Earn accounts for input that has been read. A text inside a document earns nothing, as it was read with that.
func (b *Budget) Earn(read int) *Budget {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.balance = min(b.balance+growthFactor*read, maxEarnedBytes)
	return b
}

// Spend accounts for size bytes that are used once more. If they do not fit, it takes nothing and returns ErrExpansion.
func (b *Budget) Spend(size int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if size > freeBytes+b.balance {
		return ErrExpansion
	}
	b.balance -= size
	return nil
}

// hiddenTag is a %TAG directive whose "---" the parser sees and Parse does not. The parser copies its text for every use.
var hiddenTag = regexp.MustCompile(`%TAG(?s:.*)[\r\x{85}\x{2028}\x{2029}]---[\s\x{85}\x{2028}\x{2029}]`)

// inspection finds what Kubernetes' converter would miss. That counts aliases but not their bytes, ignores
// whatever follows the first value, and cannot tell a repeated key from one that overrides a merged key.
type inspection struct {
	// anchored has the size of each anchored value, and growth the bytes that all aliases stand for.
	anchored map[*yamlv3.Node]int64
	growth   int64
}

func inspect(document []byte) (found inspection, _ error) {
	if hiddenTag.Match(document) {
		return found, errors.New(`"---" follows a Unicode line break: give it a line of its own`)
	}
	var root yamlv3.Node
	decoder := yamlv3.NewDecoder(bytes.NewReader(document))
	err := decoder.Decode(&root)
	if err == nil {
		err = decoder.Decode(new(yamlv3.Node))
	}
	if !errors.Is(err, io.EOF) {
		return found, cmp.Or(err, errors.New(`more follows the first value: put "---" between documents, on a line that ends with LF or CRLF`))
	}
	found.anchored = map[*yamlv3.Node]int64{}
	_, err = found.size(&root)
	return found, err
}

// size returns that of node with its aliases written out. It visits each node once, as an anchor comes before its aliases.
func (in *inspection) size(node *yamlv3.Node) (int64, error) {
	if node.Kind == yamlv3.AliasNode {
		size, complete := in.anchored[node.Alias]
		if !complete {
			return 0, fmt.Errorf("line %d: the value of an anchor contains itself", node.Line)
		}
		in.growth = min(in.growth+size, math.MaxInt32)
		return size, nil
	}
	total, keys := int64(valueBytes+len(node.Value)), sets.New[string]()
	if node.Style&yamlv3.TaggedStyle != 0 {
		total += int64(len(node.Tag))
	}
	for i, child := range node.Content {
		if key := cmp.Or(child.Alias, child); node.Kind == yamlv3.MappingNode && i%2 == 0 && key.Tag != "!!merge" {
			if keys.Has(key.Value) {
				return 0, fmt.Errorf("line %d: key %q already set in map", child.Line, key.Value)
			}
			keys.Insert(key.Value)
		}
		size, err := in.size(child)
		if err != nil {
			return 0, err
		}
		total = min(total+size, math.MaxInt32)
	}
	if node.Anchor != "" {
		in.anchored[node] = total
	}
	return total, nil
}
