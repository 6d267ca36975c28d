package check

import (
	"slices"
	"strings"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
)

const (
	// maxListed applies to each severity, so that warnings never crowd out errors.
	maxListed       = 100
	maxFieldBytes   = 500
	maxMessageBytes = 1000
)

// Severity says whether a finding fails the check.
type Severity string

// An Error will go wrong. A Warning depends on something that the files do not show.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// Finding is one mistake.
type Finding struct {
	Severity Severity `json:"severity"`
	File     string   `json:"file"`
	Object   string   `json:"object,omitempty"`
	Field    string   `json:"field,omitempty"`
	Message  string   `json:"message"`
}

// Report is the result of a check.
type Report struct {
	// Sources names the configs that workloads were checked against.
	Sources      []string `json:"configSources"`
	Objects      int      `json:"objects"`
	PodTemplates int      `json:"podTemplates"`
	Configs      int      `json:"configs"`
	Errors       int      `json:"errors"`
	Warnings     int      `json:"warnings"`
	// Findings are the first maxListed of each severity, and Omitted counts the rest.
	Findings []Finding `json:"findings"`
	Omitted  int       `json:"omitted,omitempty"`
}

// add counts a finding, and calls describe only if it is listed: spelling out a deep path takes long.
func (r *Report) add(severity Severity, describe func() Finding) {
	count := &r.Warnings
	if severity == Error {
		count = &r.Errors
	}
	if *count++; *count > maxListed {
		r.Omitted++
		return
	}
	f := describe()
	f.Severity, f.Field, f.Message = severity, output.Shorten(f.Field, maxFieldBytes), output.Shorten(f.Message, maxMessageBytes)
	r.Findings = append(r.Findings, f)
}

// String is the finding without its file and its severity.
func (f Finding) String() string { return joined(f.Object, f.Field, f.Message) }

func joined(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}

// Print gives each finding one line, as a compiler does.
func (r *Report) Print(p *output.Printer) {
	for _, f := range r.Findings {
		style := output.Red
		if f.Severity == Warning {
			style = output.Yellow
		}
		p.Styledf(style, "%s: %s: %s", f.Severity, f.File, f)
	}
	if r.Omitted > 0 {
		p.Linef("Not listed: %s. Only the first %d errors and %d warnings are.", output.Count(r.Omitted, "more finding"), maxListed, maxListed)
	}
	for _, source := range r.Sources {
		p.Linef("Config: %s", source)
	}
	p.Linef("Checked %s (%s, %s): %s, %s.", output.Count(r.Objects, "object"), output.Count(r.PodTemplates, "pod template"),
		output.Count(r.Configs, "scheduler config"), output.Count(r.Errors, "error"), output.Count(r.Warnings, "warning"))
}
