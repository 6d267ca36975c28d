package cli

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/drill"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
)

const (
	// progressInterval is how long a run is silent, at first and between two lines.
	progressInterval = 2 * time.Second
	// These make a soft limit on memory, nearly twice what a drill holds.
	bytesPerPod      = 18 << 10
	leastMemoryLimit = 880 << 20
)

func newDrill(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drill [ZONE...]",
		Short: "Forecast what the loss of each zone would do to every workload",
		Long: `It runs the schedulers' real filters on a copy of the cluster, changes nothing, and needs nothing installed.
It exits with 1 unless every workload survives.`,
		Example: `  kubectl zone drill
  kubectl zone drill eu-west-1a -n shop
  kubectl get nodes,ns,pods,rs,sts,jobs,pdb,pvc,pv,sc,csinodes -A -o json | kubectl zone drill -f -`,
		ValidArgsFunction: o.completeArgs(zoneNames),
		RunE:              func(cmd *cobra.Command, zones []string) error { return o.drill(cmd.Context(), zones) },
	}
	cmd.Flags().StringArrayVarP(&o.dumps, "filename", "f", nil, "Take the cluster from the YAML or JSON of kubectl get: a file, a directory, or - for standard input. May be repeated.")
	o.addSelectorFlag(cmd, "Report only the workloads that have a pod with these labels. The others still compete for room.")
	cmd.Flags().BoolVarP(&o.everywhere, "all-namespaces", "A", false, "Report on every namespace, as it does without -n.")
	return cmd
}

func (o *options) drill(ctx context.Context, zones []string) error {
	printer, last := output.NewPrinter(o.ErrOut), time.Now()
	o.dumpOptions.Progress = func(done string) {
		if time.Since(last) >= progressInterval {
			last = time.Now()
			printer.Linef("%s", done)
		}
	}
	s, err := o.connect(ctx, toSimulate)
	if err != nil {
		return err
	}
	if err := s.ReadAll(ctx, o.dumpOptions.Progress); err != nil {
		return err
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		// Left alone, the heap grows to twice what is in use.
		pods := int64(len(s.State.PodsIn("")))
		defer debug.SetMemoryLimit(debug.SetMemoryLimit(max(pods*bytesPerPod, leastMemoryLimit)))
	}
	request := drill.Request{Zones: zones, Namespace: s.givenNamespace, Selector: o.selector, Progress: func(zone string, tried, toTry int) {
		o.dumpOptions.Progress(fmt.Sprintf("zone %s: tried %d of %d pods", zone, tried, toTry))
	}}
	report, err := drill.Run(ctx, s.Cluster, s.setup, request)
	if err != nil {
		return err
	}
	return o.answer(report, report.Survives())
}
