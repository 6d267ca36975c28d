package capacity

import (
	"cmp"
	"fmt"
	"math"
	"strconv"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Print prints a table, and then the nodes that lack something.
func (r *Report) Print(p *output.Printer) {
	rows := [][]string{{"ZONE", "NODES", "OPEN", "CPU USED", "CPU FREE", "MEMORY USED", "MEMORY FREE", "OUR PODS", "ALL PODS"}}
	for _, zone := range r.Zones {
		row := []string{cmp.Or(zone.Name, "<none>"), strconv.Itoa(zone.Nodes), strconv.Itoa(zone.Open)}
		if u := zone.Usage; u != nil {
			cpu, memory := u.MilliCPU, u.MemoryBytes
			row = append(row,
				fmt.Sprintf("%s (%s)", p.Share(cpu.Used, cpu.Allocatable), cores(cpu.Used)), cores(cpu.Free),
				fmt.Sprintf("%s (%s)", p.Share(memory.Used, memory.Allocatable), gibibytes(memory.Used)), gibibytes(memory.Free),
				strconv.Itoa(u.OurPods), strconv.Itoa(u.Pods))
		}
		rows[0] = rows[0][:len(row)]
		rows = append(rows, row)
	}
	if len(r.Zones) == 0 {
		p.Linef("The cluster has no nodes.")
	} else {
		p.Table("", rows)
	}
	var lacking []string
	if len(r.NodesWithoutZone) > 0 {
		lacking = append(lacking, "a zone: "+message.QuoteAll(r.NodesWithoutZone))
	}
	for _, gap := range r.Gaps {
		what := "the field " + gap.Key
		if gap.Default != nil {
			what += " (pods get " + message.Quote(*gap.Default) + ")"
		}
		lacking = append(lacking, what+": "+message.QuoteAll(gap.Nodes))
	}
	p.List("Nodes that lack", lacking)
	p.List("Notes", r.Notes)
	p.Linef("")
	p.Linef("Config: %s", r.Config)
}

func cores(milli int64) string { return decimal(float64(milli) / 1000) }

func gibibytes(bytes int64) string { return decimal(float64(bytes)/(1<<30)) + "Gi" }

func decimal(value float64) string {
	return strconv.FormatFloat(math.Round(100*value)/100, 'f', -1, 64)
}
