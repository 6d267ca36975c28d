package capacity

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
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
				fmt.Sprintf("%s (%s)", p.Share(cpu.Used, cpu.Allocatable), cores(cpu.Used)), known(cpu.Free, cores),
				fmt.Sprintf("%s (%s)", p.Share(memory.Used, memory.Allocatable), gibibytes(memory.Used)), known(memory.Free, gibibytes),
				strconv.Itoa(u.OurPods), strconv.Itoa(u.Pods))
		}
		rows[0] = append(rows[0][:len(row)], "STATE")
		rows = append(rows, append(row, zone.state(r.now)))
	}
	if len(r.Zones) == 0 {
		p.Linef("The cluster has no nodes.")
	} else {
		p.Table("", rows)
	}
	if r.Namespace != "" && len(r.Zones) > 0 && r.Zones[0].Usage != nil {
		p.Linef("Use and pods are those of namespace %s.", r.Namespace)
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

func (z *Zone) state(now time.Time) string {
	var facts []string
	switch {
	case z.State == "":
		return "-"
	case z.State == reader.InService:
		facts = []string{"in service"}
	case z.State == reader.Closed && z.ClosedUntil.IsZero():
		facts = []string{"closed until opened"}
	case z.State == reader.Closed:
		facts = []string{"closed " + output.Until(z.ClosedUntil, now)}
	}
	if z.Down {
		facts = append(facts, "down")
	}
	text := strings.Join(facts, ", ")
	if z.NodesOut > 0 {
		text += fmt.Sprintf(" (%d of %s out)", z.NodesOut, output.Count(z.NodesCounted, "node"))
	} else if z.Down && z.NodesCounted == 0 {
		text += " (the nodes that failed are gone)"
	}
	return text
}

func known(amount *int64, format func(int64) string) string {
	if amount == nil {
		return "?"
	}
	return format(*amount)
}

func cores(milli int64) string { return decimal(float64(milli) / 1000) }

func gibibytes(bytes int64) string { return decimal(float64(bytes)/(1<<30)) + "Gi" }

func decimal(value float64) string {
	return strconv.FormatFloat(math.Round(100*value)/100, 'f', -1, 64)
}
