package upstream

import "testing"

func TestANarrowedSearchScoresAsManyNodes(t *testing.T) {
	for _, tc := range []struct {
		configured, want int32
		all, narrowed    int
	}{
		{all: 5000, narrowed: 1667, want: 30},
		{all: 5000, narrowed: 500, want: 100},
		{all: 5000, narrowed: 50, want: 100},
		{all: 20000, narrowed: 10000, want: 10},
		{configured: 100, all: 5000, narrowed: 2500, want: 100},
		{configured: 20, all: 5000, narrowed: 2500, want: 40},
	} {
		if got := percentageOfNarrowed(tc.configured, tc.all, tc.narrowed); got != tc.want {
			t.Errorf("%+v: got %d", tc, got)
		}
	}
}
