// Package output prints the commands' reports as text, JSON or YAML. All reports go through it, so that no control
// character from a cluster or a file reaches the terminal unescaped.
package output

import (
	"fmt"
	"io"
	"math"
	"strings"
	"text/tabwriter"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Style is the parameter of an ANSI colour sequence.
type Style string

// The styles.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
)

// Printer writes text for people.
type Printer struct {
	Out             io.Writer
	Terminal, Color bool

	// err is that of the first write that failed.
	err error
}

// NewPrinter returns a Printer for out. It uses colour only on a terminal, and never with NO_COLOR.
func NewPrinter(out io.Writer) *Printer {
	return &Printer{Out: out, Terminal: printers.IsTerminal(out), Color: printers.AllowsColorOutput(out)}
}

// Linef prints one line.
func (p *Printer) Linef(format string, args ...any) { p.Styledf(Plain, format, args...) }

// Styledf prints one line in a style.
func (p *Printer) Styledf(style Style, format string, args ...any) {
	line := message.Printable(fmt.Sprintf(format, args...))
	if p.Color && style != Plain {
		line = "\x1b[" + string(style) + "m" + line + "\x1b[0m"
	}
	if p.err == nil {
		_, p.err = fmt.Fprintln(p.Out, line)
	}
}

// Heading starts a section.
func (p *Printer) Heading(title string) {
	p.Linef("")
	p.Styledf(Bold, "%s", title)
}

// List prints a section of entries, or nothing if there are none.
func (p *Printer) List(title string, entries []string) {
	if len(entries) > 0 {
		p.Heading(title)
	}
	for _, entry := range entries {
		p.Linef("  - %s", entry)
	}
}

// Table prints rows in aligned columns.
func (p *Printer) Table(indent string, rows [][]string) {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = message.Printable(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush() // A strings.Builder cannot fail.
	for line := range strings.Lines(text.String()) {
		p.Linef("%s%s", indent, strings.TrimRight(line, " \n"))
	}
}

// maxRows limits a long table, so that it does not push the rest of the report out of sight.
const maxRows = 100

// FirstRows is like Table, but prints at most maxRows rows, and says how many it left out.
func (p *Printer) FirstRows(indent string, rows [][]string) {
	p.Table(indent, rows[:min(len(rows), maxRows)])
	if rest := len(rows) - maxRows; rest > 0 {
		p.Linef("%sand %d more, which -o json lists", indent, rest)
	}
}

// Sources prints the footer that says where the scheduler's Leases and config were read from.
func (p *Printer) Sources(recordNamespace, config string) {
	p.Linef("")
	p.Linef("Records: Leases in namespace %s", recordNamespace)
	p.Linef("Config: %s", config)
}

// Until formats an end time, and how long is left until then.
func Until(end, now time.Time) string {
	return fmt.Sprintf("until %s (in %s)", end.UTC().Format(time.RFC3339), duration.HumanDuration((end.Sub(now) + time.Second - 1).Truncate(time.Second)))
}

// Share formats part of whole as a percentage. On a terminal, a bar comes before it.
func (p *Printer) Share(part, whole int64) string {
	if whole <= 0 {
		return "-"
	}
	share := float64(part) / float64(whole)
	percent := fmt.Sprintf("%.0f%%", 100*share)
	if !p.Terminal {
		return percent
	}
	const width = 10
	filled := int(math.Round(width * min(max(share, 0), 1)))
	return strings.Repeat("█", filled) + strings.Repeat("░", width-filled) + " " + percent
}

// Count returns "1 node" or "2 nodes".
func Count(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprint(count, " ", noun)
}

// Shorten cuts the middle out of text that is over limit bytes. It keeps both ends, because a field's path
// ends with its key, and an error message with its remedy.
func Shorten(text string, limit int) string {
	const gap = "..."
	if len(text) <= limit {
		return text
	}
	half := max(limit-len(gap), 0) / 2
	// A cut may split a multi-byte character, whose remains are dropped.
	return strings.ToValidUTF8(text[:half], "") + gap + strings.ToValidUTF8(text[len(text)-half:], "")
}
