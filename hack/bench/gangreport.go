package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

func (all *results) writeGangs(out *strings.Builder) {
	p, g := all.Plan, all.Gangs
	if len(g.InRacks)+len(g.Large)+len(g.Hard)+len(g.Refills) == 0 && g.Waiting == nil {
		return
	}
	fmt.Fprintf(out, "\n%s\n", all.heading("Gangs", "%d nodes of 8 GPUs, in %d racks and three zones.", p.Nodes, p.Racks))
	speedTable(out, "Against stock with its own topology-aware gangs. Each member takes a whole node.", g.InRacks)
	table(out, fmt.Sprintf("%d such pods on zone-scheduler. The ratio is to plain pods.", p.LargeGang),
		"pods | CPU ms a pod | ratio | target | most open files | target | writes a pod", len(g.Large), func(i int) []string {
			row, ratio, cpuTarget, filesTarget := g.Large[i], "", "", ""
			if i > 0 {
				ratio, cpuTarget, filesTarget = fmt.Sprintf("**%.2f**", g.overPlain(row)), fmt.Sprint("≤ ", maxLargeGangCPU), fmt.Sprintf("≤ %.0f", g.maxOpenFiles())
			}
			return []string{row.Title, spread(each(row.Ours, cpu), 2), ratio, cpuTarget, spread(each(row.Ours, openFiles), 0), filesTarget, spread(each(row.Ours, writes), 2)}
		})
	if w := g.Waiting; w != nil {
		fmt.Fprintf(out, "\nWith %d gangs of %d that are each one device short, a small pod's median wait is %s ms, against %s without them (target: under %d more).\n"+
			"In %d seconds with no change they cost %.0f writes (target: 0), and %.1f ms of CPU a second (one run).\n", p.WaitingGangs, p.WaitingMembers,
			spread(w.behind, 0), spread(w.alone, 0), maxAddedWait, p.RestingSeconds, w.restingWrites, w.restingCPU)
	}
	table(out, "A gang that is hard to plan, in one rack or else one zone, while four small pods come and go each second (one run each).",
		"gang | members | bound or refused after, s | a small pod's median wait, ms | its longest before the first Binding | target | its longest of all", len(g.Hard), func(i int) []string {
			row := g.Hard[i]
			return []string{row.title, strconv.Itoa(row.members), fmt.Sprintf("%.1f", row.elapsed.Seconds()),
				fmt.Sprintf("%.0f", median(row.waits)), fmt.Sprintf("%.0f", slices.Max(row.planningWaits)), fmt.Sprint("≤ ", maxLongestWait), fmt.Sprintf("%.0f", slices.Max(row.waits))}
		})
	table(out, fmt.Sprintf("A full cluster, in which %d gangs that never fit come before a backlog of %d pods. Ten nodes a second come free (%d in one run each).", p.Gangs, p.RefillBacklog, p.Refills),
		"the gangs are | a node's median wait for its next pod, ms | its longest | target", len(g.Refills), func(i int) []string {
			row := g.Refills[i]
			return []string{row.title, fmt.Sprintf("%.0f", median(row.waits)), fmt.Sprintf("%.0f", slices.Max(row.waits)), fmt.Sprint("≤ ", maxEmptyNode)}
		})
}

func (g gangResults) checkCounts(missed *misses) {
	if w := g.Waiting; w != nil {
		missed.check(w.restingWrites == 0, "waiting gangs cost %v writes while nothing changed, want none", w.restingWrites)
	}
}

func (g gangResults) checkFigures(missed *misses) {
	for _, row := range g.Large {
		files := median(each(row.Ours, openFiles))
		missed.check(g.overPlain(row) <= maxLargeGangCPU, "%s: %.2f times a plain pod's CPU, want at most %v", row.Title, g.overPlain(row), maxLargeGangCPU)
		missed.check(files <= g.maxOpenFiles(), "%s: %.0f open files, want at most %.0f", row.Title, files, g.maxOpenFiles())
	}
	if w := g.Waiting; w != nil {
		missed.check(w.added() < maxAddedWait, "waiting gangs add %.0f ms to a small pod's wait, want under %v", w.added(), maxAddedWait)
	}
	for _, row := range g.Hard {
		longest := slices.Max(row.planningWaits)
		missed.check(longest <= maxLongestWait, "%s: a small pod waited %.0f ms for its plan, want at most %v", row.title, longest, maxLongestWait)
	}
	for _, row := range g.Refills {
		longest := slices.Max(row.waits)
		missed.check(longest <= maxEmptyNode, "behind gangs that are %s, a node stayed empty for %.0f ms, want at most %v", row.title, longest, maxEmptyNode)
	}
}
