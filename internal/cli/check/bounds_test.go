package check

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
)

func run(t testing.TB, text string) *Report {
	t.Helper()
	report, err := Files([]manifest.File{{Name: "app.yaml", Text: []byte(text)}}, Options{Namespace: "default"})
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// numbered repeats a format that takes one number.
func numbered(format string, count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func TestWarningsLeaveRoomForErrors(t *testing.T) {
	report := run(t, strings.Repeat(deployment("@group-by: run", ours)+"---\n", 300)+deployment("@zone: a", ours))
	if last := report.Findings[len(report.Findings)-1]; report.Warnings != 300 || report.Errors != 1 || len(report.Findings) != 101 || last.Severity != Error {
		t.Errorf("got %d warnings and %d errors, and %d listed that end with %+v", report.Warnings, report.Errors, len(report.Findings), last)
	}
}

func TestLongPathsKeepTheirEnds(t *testing.T) {
	key := strings.Repeat("k", 1000)
	report := run(t, resource("example.com/v1", "Database", ours+", "+key+"a: {"+key+": {annotations: {@zones: a}}}, "+key+"b: {"+key+": {labels: {@zones: a}}}"))
	if len(report.Findings) != 1 {
		t.Fatalf("got %d findings, want one", len(report.Findings))
	}
	if f := report.Findings[0]; len(f.Field) > 500 || !strings.HasPrefix(f.Field, "spec.kk") || !strings.HasSuffix(f.Field, ".labels[zone-scheduler.io/zones]") || !strings.HasSuffix(f.Message, ".annotations") {
		t.Errorf("got %+v", f)
	}
}

var (
	longList      = numbered("z%d,", 800)
	longNamespace = namespace(`annotations: {zone-scheduler.io/zones: "` + longList + `", zone-scheduler.io/prefer-zones: "` + longList + `"}`)
)

// products are inputs of two large parts, where a careless loop would do work for each pair.
var products = map[string]struct {
	text   string
	errors int
}{
	"templates and keys": {"{apiVersion: example.com/v1, kind: Database, metadata: {annotations: {" + numbered("zone-scheduler.io/x%d: a, ", 3000) + "}}, spec: [" + strings.Repeat("{spec: {containers: []}}, ", 3000) + "]}", 0},
	"a list for a name":  {"{apiVersion: example.com/v1, kind: Database, metadata: [" + strings.Repeat("name, ", 3000) + "], spec: [" + strings.Repeat("{spec: {containers: []}}, ", 1000) + "]}", 0},
	"depth and patterns": {resource("example.com/v1", "Policy", "a: "+strings.Repeat("{a: ", 3000)+"["+strings.Repeat("{spec: {containers: [1]}}, ", 3000)+"]"+strings.Repeat("}", 3000)), 0},
	"depth and settings": {resource("example.com/v1", "Database", "a: "+strings.Repeat("{@zones: a, a: ", 5000)+"{}"+strings.Repeat("}", 5000)), 0},
	"scheduler and pods": {resource("example.com/v1", "Database", "schedulerName: "+strings.Repeat("X", 100_000)+", pods: ["+strings.Repeat("{spec: {containers: []}}, ", 3000)+"]"), 0},
	"claims and pods":    {resource("example.com/v1", "StatefulSet", "volumeClaimTemplates: ["+numbered("{metadata: {name: c%d}}, ", 500)+"], pods: ["+strings.Repeat("{spec: {containers: []}}, ", 1000)+"]"), 0},
	"Namespace and pods": {longNamespace + numbered("---\n{apiVersion: v1, kind: Pod, metadata: {name: p%d, annotations: {zone-scheduler.io/fallback-after: x}}, spec: {"+ours+"}}\n", 3000), 3000},
	"ordinals and zones": {strings.Repeat(strings.Replace(workload("StatefulSet", "", `@zones: a, @zone-by-ordinal: "`+strings.Repeat("a,", 2000)+`b"`, ours), "replicas: 3", "replicas: 5000", 1)+"---\n", 5), 5},
}

// Allocations follow the work that is done, and unlike time they do not depend on the machine.
func TestWorkFollowsTheInput(t *testing.T) {
	for name, c := range products {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		report := run(t, c.text)
		runtime.ReadMemStats(&after)
		if used, limit := after.TotalAlloc-before.TotalAlloc, uint64(4<<20+600*len(c.text)); used > limit || report.Errors != c.errors {
			t.Errorf("%s: allocated %d MiB and found %d errors, want at most %d MiB and %d errors", name, used>>20, report.Errors, limit>>20, c.errors)
		}
	}
}

func BenchmarkProducts(b *testing.B) {
	for name, c := range products {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(c.text)))
			for b.Loop() {
				run(b, c.text)
			}
		})
	}
}
