package textfile

import (
	"fmt"
	"sync"
)

const (
	// Any input may grow by freeBytes, and by growthFactor times its own size.
	freeBytes    = 8 << 20
	growthFactor = 4
	// valueBytes is what a value costs beside its text: even an empty one takes memory.
	valueBytes = 16
)

// ErrExpansion is the cause of an error about input that would outgrow its Budget.
var ErrExpansion = fmt.Errorf("the input would grow by more than the limit of %d MiB plus %d times its size", freeBytes>>20, growthFactor)

// Budget limits how much input may grow by using one piece of text many times, as
// YAML aliases do. All the files of a command share one. The zero value is ready to use.
type Budget struct {
	read, spent int64
}

func (b *Budget) left() int64 { return freeBytes + growthFactor*b.read - b.spent }

// Spend accounts for size bytes that are used once more. If they do not fit, it takes nothing and returns ErrExpansion.
func (b *Budget) Spend(size int) error {
	if int64(size) > b.left() {
		return ErrExpansion
	}
	b.spent += int64(size)
	return nil
}

// SharedBudget is a Budget for the goroutines that read streams. The zero value is ready to use.
type SharedBudget struct {
	mu     sync.Mutex
	budget Budget
}

// With does work that may take much memory, while no other such work runs.
func (s *SharedBudget) With(work func(*Budget) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A stream has no end, so what one part leaves unspent is not saved up for another.
	s.budget.spent += max(s.budget.left()-freeBytes, 0)
	return work(&s.budget)
}
