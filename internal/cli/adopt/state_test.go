package adopt

import (
	"maps"
	"testing"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func TestTheOriginalSurvivesAdoptionsAndEdits(t *testing.T) {
	fields := []Field{SchedulerName, Gate, "zone-scheduler.io/zones", "zone-scheduler.io/spread"}
	for seed := range 500 {
		random := sample.NewRandom(seed)
		edited := func(s state) state {
			next := maps.Clone(s)
			for _, field := range fields {
				if random.OneIn(4) {
					next[field] = random.Text("", "a", "b")
				} else if random.OneIn(6) {
					delete(next, field)
				}
			}
			return next
		}
		original := edited(state{})
		current, text := original, ""
		for range 4 {
			earlier, err := decodeRecord(text)
			if err != nil {
				t.Fatal(err)
			}
			next := edited(current)
			kept := earlier.with(current.changesTo(next))
			if current, text = next, kept.encode(); len(kept) > 0 && random.OneIn(2) {
				// Someone else edits what was adopted.
				field := kept[0].Field
				current[field] = "theirs"
				if undone, left := kept.undo(current, false); undone[field] != "theirs" || left.index(field) < 0 {
					t.Fatalf("seed %d: undo gives %v, and keeps %v", seed, undone, left)
				}
			}
		}
		kept, _ := decodeRecord(text)
		if undone, left := kept.undo(current, true); !maps.Equal(undone, original) || len(left) > 0 {
			t.Fatalf("seed %d: got %v, want %v", seed, undone, original)
		}
	}
}

func TestAStoredRecordOpens(t *testing.T) {
	const zones, spread = "zone-scheduler.io/zones", "zone-scheduler.io/spread"
	r, err := decodeRecord(`[{"field":"schedulerName","from":"default-scheduler","to":"zone-scheduler"},` +
		`{"field":"` + spread + `","from":null,"to":"even"},{"field":"` + zones + `","from":"no","to":"012"}]`)
	got, left := r.undo(state{SchedulerName: "zone-scheduler", spread: "even", zones: "012"}, false)
	if want := (state{SchedulerName: "default-scheduler", zones: "no"}); err != nil || len(left) > 0 || !maps.Equal(got, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(`[{"field":"schedulerName","from":"default-scheduler","to":"zone-scheduler"},{"field":"zone-scheduler.io/spread","from":null,"to":"even"}]`)
	f.Add(`[{"field":"example.com/role","from":"admin"}]`)
	f.Fuzz(func(t *testing.T, text string) {
		r, err := decodeRecord(text)
		if err != nil {
			return
		}
		if again, err := decodeRecord(r.encode()); err != nil || again.encode() != r.encode() || r.index("example.com/role") >= 0 {
			t.Fatalf("%q gives %v, and then %v, %v", text, r, again, err)
		}
	})
}
