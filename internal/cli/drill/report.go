package drill

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
)

// Report is the forecast for each zone.
type Report struct {
	Zones []*Zone `json:"zones"`
	// Checked is how many running workloads the report is about, whether or not they lose a pod.
	Checked int `json:"workloadsChecked"`
	// Assumptions hold for every drill, and Notes for this one.
	Assumptions []string `json:"assumptions"`
	Notes       []string `json:"notes,omitempty"`
	// Missing are the kinds that were not read, whether or not the forecast needed them.
	Missing []reader.Gap `json:"missing,omitempty"`
	Config  string       `json:"config"`
}

// Survives reports whether every workload survives the loss of any one zone.
func (r *Report) Survives() bool {
	return !slices.ContainsFunc(r.Zones, func(zone *Zone) bool { return zone.Verdict != Survives })
}

// Zone is the forecast for the loss of one zone.
type Zone struct {
	Zone string `json:"zone"`
	// Verdict is the worst verdict among Workloads.
	Verdict Verdict `json:"verdict"`
	Nodes   int     `json:"nodes"`
	// Workloads are those that lose a pod, the worst first.
	Workloads []*Workload `json:"workloads"`
	// Lacks adds up the requests of the replacements that find no room, including workloads that are not reported.
	Lacks          v1.ResourceList `json:"lacks,omitempty"`
	OrdersTried    int             `json:"ordersTried"`
	DependsOnOrder bool            `json:"dependsOnOrder"`
	// AtRisk are the workloads that lose no pod in the reported order, and are preempted in another.
	AtRisk []Ref `json:"atRisk,omitempty"`
}

// Ref names a workload.
type Ref = cluster.Ref

// Workload is the forecast for one workload.
type Workload struct {
	Ref
	// Replicas counts the pods that are ready now, and Unready the others. Lost includes Preempted.
	Replicas       int        `json:"replicas"`
	Unready        int        `json:"unready,omitempty"`
	Lost           int        `json:"lost"`
	Replaced       int        `json:"replaced"`
	Preempted      int        `json:"preempted,omitempty"`
	Verdict        Verdict    `json:"verdict"`
	Reason         string     `json:"reason"`
	DependsOnOrder bool       `json:"dependsOnOrder,omitempty"`
	Findings       []*Finding `json:"findings,omitempty"`
}

// Verdict sums up a workload's outcome.
type Verdict string

// The verdicts, from best to worst.
const (
	Survives    Verdict = "Survives"
	Degraded    Verdict = "Degraded"
	Interrupted Verdict = "Interrupted"
	Down        Verdict = "Down"
)

func (v Verdict) severity() int {
	return slices.Index([]Verdict{Survives, Degraded, Interrupted, Down}, v)
}

// Finding is one thing that goes wrong for a workload.
type Finding struct {
	Cause  Cause  `json:"cause"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy"`
	// reasons are the filters' own, which Detail quotes.
	reasons sets.Set[string]
}

// Cause is the kind of a finding.
type Cause string

// The causes for which a pod is not replaced.
const (
	Spread       Cause = "spread"
	Volume       Cause = "volume"
	Pin          Cause = "pin"
	Room         Cause = "room"
	PodAffinity  Cause = "podAffinity"
	NoController Cause = "noController"
	Toleration   Cause = "toleration"
	Ordered      Cause = "ordered"
	JobFails     Cause = "jobFails"
	Gang         Cause = "gang"
	Unknown      Cause = "unknown"
)

// The causes of other harm to a workload.
const (
	OneZone   Cause = "oneZone"
	Preempted Cause = "preempted"
	Budget    Cause = "budget"
	Majority  Cause = "majority"
	HoldOut   Cause = "holdOut"
)

// maxExplained limits the workloads whose findings are printed for one zone, so that the next zone's stay in sight.
const maxExplained = 25

// Print prints the grid and the verdicts, and then the causes and their remedies.
func (r *Report) Print(p *output.Printer) {
	r.printGrid(p)
	p.Linef("")
	for _, zone := range r.Zones {
		p.Styledf(styles[zone.Verdict], "Zone %s: %s", zone.Zone, zone.summary())
	}
	advice := sets.New[string]()
	for _, zone := range r.Zones {
		zone.printFindings(p, advice)
	}
	p.List("Remedies", sets.List(advice))
	p.List("Notes", slices.Concat(r.Notes, unread(r.Missing)))
	p.List("Assumed", r.Assumptions)
	p.Linef("")
	p.Linef("Config: %s", r.Config)
}

var styles = map[Verdict]output.Style{Survives: output.Green, Degraded: output.Yellow, Interrupted: output.Red, Down: output.Red}

type gridRow struct {
	Ref
	replicas int
	verdicts []string
	// worst and harm are the highest and the sum of the verdicts' severities over all zones.
	worst, harm int
}

func (r *Report) printGrid(p *output.Printer) {
	header, byRef := []string{"NAMESPACE", "WORKLOAD", "REPLICAS"}, map[Ref]*gridRow{}
	for i, zone := range r.Zones {
		header = append(header, "WITHOUT "+zone.Zone)
		for _, w := range zone.Workloads {
			row := cmp.Or(byRef[w.Ref], &gridRow{Ref: w.Ref, replicas: w.Replicas, verdicts: slices.Repeat([]string{"-"}, len(r.Zones))})
			row.verdicts[i] = fmt.Sprintf("%s %d/%d", w.Verdict, w.Replicas-w.Lost+w.Replaced, w.Replicas)
			if w.DependsOnOrder {
				row.verdicts[i] += "*"
			}
			byRef[w.Ref], row.worst, row.harm = row, max(row.worst, w.Verdict.severity()), row.harm+w.Verdict.severity()
		}
	}
	if len(byRef) == 0 {
		p.Linef("No workload loses a pod, of %d checked.", r.Checked)
		return
	}
	table := [][]string{header}
	for _, row := range slices.SortedFunc(maps.Values(byRef), func(a, b *gridRow) int {
		return cmp.Or(cmp.Compare(b.worst, a.worst), cmp.Compare(b.harm, a.harm), a.Compare(b.Ref))
	}) {
		table = append(table, append([]string{row.Namespace, row.Kind + "/" + row.Name, fmt.Sprint(row.replicas)}, row.verdicts...))
	}
	p.FirstRows("", table)
	p.Linef("")
	p.Linef("Each entry has the replicas that are ready in the end; - loses no pod.")
	if slices.ContainsFunc(r.Zones, func(zone *Zone) bool { return zone.DependsOnOrder }) {
		p.Linef("* depends on the order in which pods are placed, which is chance in a real outage.")
	}
}

func (z *Zone) summary() string {
	counts := map[Verdict]int{}
	for _, w := range z.Workloads {
		counts[w.Verdict]++
	}
	var parts []string
	for _, verdict := range []Verdict{Down, Interrupted, Degraded, Survives} {
		if counts[verdict] > 0 {
			parts = append(parts, fmt.Sprint(counts[verdict], " ", verdict))
		}
	}
	text := "everything survives its loss"
	if z.Verdict != Survives {
		text = "not everything survives its loss"
	}
	return fmt.Sprintf("%s (%s; %s)", text, output.Count(z.Nodes, "node"), cmp.Or(strings.Join(parts, ", "), "no workload loses a pod"))
}

// printFindings prints the zone's findings, and adds the remedy for each printed cause to advice.
func (z *Zone) printFindings(p *output.Printer, advice sets.Set[string]) {
	affected := slices.DeleteFunc(slices.Clone(z.Workloads), func(w *Workload) bool { return len(w.Findings) == 0 && !w.DependsOnOrder })
	if len(affected)+len(z.AtRisk) == 0 {
		return
	}
	p.Heading("Without zone " + z.Zone)
	if len(z.Lacks) > 0 {
		var amounts []string
		for _, name := range slices.Sorted(maps.Keys(z.Lacks)) {
			amounts = append(amounts, new(z.Lacks[name]).String()+" "+string(name))
		}
		p.Linef("  The other zones lack %s.", strings.Join(amounts, ", "))
	}
	for _, w := range affected[:min(len(affected), maxExplained)] {
		p.Styledf(styles[w.Verdict], "  %s: %s, %d of %d lost, %d replaced", w.Ref, w.Verdict, w.Lost, w.Replicas, w.Replaced)
		for _, f := range w.Findings {
			advice.Insert(string(f.Cause) + ": " + f.Remedy)
			p.Linef("    %s: %s", f.Cause, f.Detail)
		}
		if w.DependsOnOrder {
			p.Linef("    Another order may end otherwise.")
		}
	}
	if rest := len(affected) - maxExplained; rest > 0 {
		p.Linef("  and %d more, which -o json lists, and -n or -l picks from", rest)
	}
	for _, ref := range z.AtRisk[:min(len(z.AtRisk), maxExplained)] {
		p.Linef("  %s loses no pod in this order, and is preempted in another.", ref)
	}
}

// unread returns notes on the kinds that could not be read, though the cluster may have such objects.
func unread(gaps []reader.Gap) (lines []string) {
	byCause := map[reader.Cause][]string{}
	for _, gap := range gaps {
		byCause[gap.Cause] = append(byCause[gap.Cause], gap.Resource)
	}
	if kinds := byCause[reader.Forbidden]; len(kinds) > 0 {
		lines = append(lines, "You may not list: "+strings.Join(kinds, ", ")+".")
	}
	if kinds := byCause[reader.NotDumped]; len(kinds) > 0 {
		lines = append(lines, "Not in the dump, though the cluster may have them: "+strings.Join(kinds, ", ")+".")
	}
	return lines
}
