package textfile

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
)

const (
	batchBytes = 256 << 10
	maxWorkers = 8
)

// Stream reads the same values as Read and Documents, from input of any length, and holds only a few at a time.
type Stream[T any] struct {
	Budget *Budget
	// MaxBytes is the limit for one value.
	MaxBytes int
	// Decode is called by several goroutines at once. Keys that JSON repeats within a value are for it to find.
	Decode func(value []byte) (T, error)
	// Keep gets the results in order, on the goroutine of Read.
	Keep func(T) error
}

// Read returns the first error in the input.
func (s Stream[T]) Read(reader io.Reader) error { return s.read(reader, batchBytes) }

// outcome is what became of one piece. At most one of the errors is set, and follows the results.
type outcome[T any] struct {
	results             []T
	parseErr, decodeErr error
}

func (s Stream[T]) read(reader io.Reader, batchBytes int) (failure error) {
	var running []chan outcome[T]
	kept := 0
	// collect waits for the oldest pieces, until only so many are left.
	collect := func(left int) error {
		for ; len(running) > left; running = running[1:] {
			done := <-running[0]
			for i := 0; i < len(done.results) && failure == nil; i, kept = i+1, kept+1 {
				failure = s.Keep(done.results[i])
			}
			if failure = cmp.Or(failure, done.parseErr); failure == nil && done.decodeErr != nil {
				failure = fmt.Errorf("object %d: %w", kept+1, done.decodeErr)
			}
		}
		return failure
	}
	c := cutter{budget: s.Budget, batchBytes: batchBytes, maxBytes: s.MaxBytes, emit: func(size int, parse piece) error {
		s.Budget.Earn(size)
		done := make(chan outcome[T], 1)
		go func() { done <- s.decode(parse) }()
		if running = append(running, done); size > 4*batchBytes {
			return collect(0) // Several large pieces at once would take much memory.
		}
		return collect(min(runtime.GOMAXPROCS(0), maxWorkers))
	}}
	err := c.cut(reader)
	return cmp.Or(collect(0), err)
}

func (s Stream[T]) decode(parse piece) (done outcome[T]) {
	values, err := parse()
	if err != nil {
		return outcome[T]{parseErr: err}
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
