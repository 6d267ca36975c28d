package main

import (
	"fmt"
	"slices"
)

type results struct {
	Plan    plan
	Machine string
	Speed   []speedRow
	Scaling []scalingRow
	Memory  []memoryRow
	// Backlog has stock first.
	Backlog      []backlogRow
	BareBindings []float64
	Idle         *idleCost
}

type speedRow struct {
	Title       string
	Target      target
	Ours, Stock []measurement
}

type scalingRow struct {
	Title       string
	Nodes, Pods int
	Ours        []measurement
}

type memoryRow struct {
	Title string
	// MaxRatio is zero where there is no target.
	MaxRatio    float64
	Ours, Stock []float64
	etcd        string
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func each(runs []measurement, of func(measurement) float64) []float64 {
	values := make([]float64, len(runs))
	for i, m := range runs {
		values[i] = of(m)
	}
	return values
}

func rate(m measurement) float64   { return m.PodsPerSecond }
func cpu(m measurement) float64    { return m.CPUMillisPerPod }
func writes(m measurement) float64 { return m.PodWritesPerPod }

func (row speedRow) ratio(of func(measurement) float64) float64 {
	return median(each(row.Ours, of)) / median(each(row.Stock, of))
}

func (row memoryRow) ratio() float64 { return median(row.Ours) / median(row.Stock) }

func (all *results) backlogRatio(row backlogRow) float64 {
	return median(row.waits) / median(all.Backlog[0].waits)
}

func (all *results) missed() []string {
	var missed []string
	check := func(met bool, format string, args ...any) {
		if !met {
			missed = append(missed, fmt.Sprintf(format, args...))
		}
	}
	for _, row := range all.Speed {
		check(row.ratio(rate) >= row.Target.MinRate, "%s: rate %.2f, want at least %v", row.Title, row.ratio(rate), row.Target.MinRate)
		check(row.ratio(cpu) <= row.Target.MaxCPU, "%s: CPU %.2f, want at most %v", row.Title, row.ratio(cpu), row.Target.MaxCPU)
		check(slices.Max(each(row.Ours, writes)) == 1, "%s: %v writes a pod, want 1", row.Title, each(row.Ours, writes))
	}
	for _, row := range all.Memory {
		check(row.MaxRatio == 0 || row.ratio() <= row.MaxRatio, "memory: %.2f, want at most %v", row.ratio(), row.MaxRatio)
	}
	for _, row := range all.Backlog {
		check(row.who == stock || all.backlogRatio(row) <= maxBacklogRatio, "behind a backlog, %s: %.2f of stock's wait, want at most %v", row.title, all.backlogRatio(row), maxBacklogRatio)
	}
	if all.Idle != nil {
		check(all.Idle.Attempts == 0, "waiting pods were tried %v times", all.Idle.Attempts)
	}
	return missed
}
