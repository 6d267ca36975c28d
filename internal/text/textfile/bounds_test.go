package textfile

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
)

// aliased is one document with an anchored value and count uses of it.
func aliased(value, use string, count int) string {
	return "a: &a " + value + "\nb:\n" + strings.Repeat("- "+use+"\n", count)
}

func long(size int) string { return strings.Repeat("x", size) }

// allocated counts the bytes that work allocates, which bounds its memory and follows its time.
func allocated(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestSmallInputCannotAskForMuch(t *testing.T) {
	const aliasing = "excessive aliasing"
	for name, c := range map[string]struct{ raw, want string }{
		"aliases of text":       {aliased(long(100_000), "*a", 1000), aliasing},
		"aliases of a map":      {aliased("{k: "+long(100_000)+"}", "*a", 1000), aliasing},
		"aliases as keys":       {aliased(long(100_000), "{*a : 1}", 1000), aliasing},
		"merges":                {aliased("{k: "+long(100_000)+"}", "<<: *a", 1000), aliasing},
		"merges, overridden":    {aliased("{k: "+long(100_000)+"}", "{<<: [*a, *a], k: 1}", 1000), aliasing},
		"many documents":        {strings.Repeat(aliased(long(10_000), "*a", 300)+"---\n", 30), aliasing},
		"the document":          {clean + "---\n" + aliased(long(900_000), "*a", 100), "document 3: " + aliasing},
		"an alias of itself":    {"a: &a [*a]", "contains itself"},
		"block and flow levels": {strings.Repeat("- ", 6000) + strings.Repeat("[", 6000) + strings.Repeat("]", 6000), "more than 10000 levels"},
		"many repeated keys":    {strings.Repeat("a: b\n", 20_000), `key "a" already set`},
		"a long path to each":   {`{"` + long(500_000) + `": {` + strings.Repeat(`"a":1,`, 1000) + `"a":1}}`, "duplicate field"},
		"a long tag prefix":     {"%TAG ! " + long(100_000) + "\u2028--- [" + strings.Repeat("!a 1, ", 2000) + "]", "Unicode line break"},
		"a long separator":      {"--- " + long(500_000), "document separator"},
	} {
		var err error
		if used := allocated(func() { _, err = parse(c.raw) }); used > 200<<20 {
			t.Errorf("%s: allocated %d MiB", name, used>>20)
		}
		if got := fmt.Sprint(err); !strings.Contains(got, c.want) || len(got) > 1200 {
			t.Errorf("%s: got %d bytes: %.200s, want a short error with %q", name, len(got), got, c.want)
		}
	}
}

func TestOrdinaryAnchorsWorkAtAnyLength(t *testing.T) {
	document := "# Rules & globs: *\na: &env [" + strings.Repeat("{name: SETTING, value: "+long(400)+"}, ", 20) + "]\nb: *env\nc: {<<: {d: *env}}\n---\n"
	count := 16 << 20 / len(document)
	documents, err := Documents([]byte(strings.Repeat(document, count)))
	if err != nil || len(documents) != count {
		t.Fatalf("got %d of %d documents, %v", len(documents), count, err)
	}
	if got := strings.Count(string(documents[count-1]), "SETTING"); got != 60 {
		t.Errorf("the last document has %d entries, want 60", got)
	}
}

func TestTextsShareABudget(t *testing.T) {
	var budget Budget
	half := []byte(aliased(long(10_000), "*a", 500))
	if _, err := budget.Documents([]byte(aliased(long(10_000), "*a", 5000))); !errors.Is(err, ErrExpansion) {
		t.Errorf("a text over the budget: got %v", err)
	}
	if _, err := budget.Earn(len(half)).Documents(half); err != nil {
		t.Errorf("the refused text took from the budget: %v", err)
	}
	if _, err := budget.Documents(append(half, "#"+long(4<<20)...)); !errors.Is(err, ErrExpansion) {
		t.Errorf("an embedded text, whose length must earn nothing: got %v", err)
	}
	if _, err := budget.Earn(len(half)).Documents(half); !errors.Is(err, ErrExpansion) {
		t.Errorf("a second file: got %v", err)
	}
}

// FuzzExpansion holds the meter against the converter, which is another parser. Little of
// the budget is left, so that a short input can reach its end.
func FuzzExpansion(f *testing.F) {
	for _, use := range []string{"*a", "<<: *a", "{<<: [*a, *a], k: 1}", "&b [*a, *a]\n- [*b, *b]", "{? *a : !!str &a b}"} {
		f.Add(aliased("{k: "+long(200)+"}", use, 3), uint16(2000))
		f.Add(aliased(long(400), use, 60)+"---\n"+clean, uint16(0))
	}
	f.Fuzz(func(t *testing.T, raw string, left uint16) {
		text, err := Read(strings.NewReader(raw), 1<<20)
		if err != nil {
			return
		}
		budget := Budget{balance: int(left) - freeBytes}
		var documents [][]byte
		used := allocated(func() { documents, err = budget.Documents(text) })
		size := 0
		for _, document := range documents {
			size += len(document)
		}
		// JSON spells a byte with six at most, and "1e20" with 21.
		expanded := len(text) + int(left) - (freeBytes + budget.balance)
		if freeBytes+budget.balance < 0 || size > 8*expanded+16 || len(fmt.Sprint(err)) > 1200 {
			t.Fatalf("%d bytes, measured as %d, gave %d bytes and the error %v", len(text), expanded, size, err)
		}
		if used > 1<<20+8000*expanded {
			t.Fatalf("%d bytes, measured as %d, allocated %d", len(text), expanded, used)
		}
	})
}

func BenchmarkRefuseAliases(b *testing.B) {
	text := []byte(aliased(long(480_000), "*a", 10_000))
	for b.Loop() {
		if _, err := Documents(text); !errors.Is(err, ErrExpansion) {
			b.Fatal(err)
		}
	}
}
