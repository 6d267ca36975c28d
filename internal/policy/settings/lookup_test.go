package settings

import (
	"slices"
	"strings"
	"testing"
)

func TestLookupOrder(t *testing.T) {
	at := func(text string) map[string]string { return map[string]string{Zones.Key(): text} }
	defaults := map[string]string{"zones": "c"}
	for _, tc := range []struct {
		sources Sources
		text    string
		level   Level
	}{
		{Sources{at(" a\n"), at("b"), defaults}, "a", PodLevel},
		{Sources{at(""), at("b"), defaults}, "", PodLevel},
		{Sources{nil, at("b"), defaults}, "b", NamespaceLevel},
		{Sources{nil, nil, defaults}, "c", ProfileLevel},
		{Sources{}, "", NotSet},
	} {
		if got, err := tc.sources.Get(Zones); err != nil || got != (Value{Zones, tc.text, tc.level}) {
			t.Errorf("%v: got %v, %v", tc.sources, got, err)
		}
	}
}

func TestTheSizeLimitIsExact(t *testing.T) {
	for size, wantErr := range map[int]bool{4096: false, 4097: true} {
		if _, err := (Sources{Pod: map[string]string{Zones.Key(): strings.Repeat("a", size)}}).Get(Zones); (err != nil) != wantErr {
			t.Errorf("%d bytes: got %v", size, err)
		}
	}
}

func TestUnknownNames(t *testing.T) {
	annotations := map[string]string{Prefix + "groupby": "", Zones.Key(): "", CopiedLabels: "", FellBackFrom: "", "other.io/x": ""}
	const want = `zone-scheduler.io/groupby on the pod: unknown setting; did you mean "zone-scheduler.io/group-by"?`
	if err := (Sources{Pod: annotations}).Reader().Err; err == nil || err.Error() != want {
		t.Errorf("on the pod: got %v", err)
	}
	if err := (Sources{Namespace: annotations}).Reader().Err; err != nil {
		t.Errorf("on the Namespace: got %v", err)
	}
}

func TestSplitList(t *testing.T) {
	if got := SplitList(" a,,b\r\n0\t, a "); !slices.Equal(got, []string{"a", "b", "0", "a"}) {
		t.Errorf("got %q", got)
	}
}

func FuzzSplitList(f *testing.F) {
	f.Add("a, b\n\u00a0c,,")
	f.Fuzz(func(t *testing.T, text string) {
		entries := SplitList(text)
		if slices.Contains(entries, "") || !slices.Equal(SplitList(strings.Join(entries, ",")), entries) {
			t.Errorf("got %q", entries)
		}
	})
}
