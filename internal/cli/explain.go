package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/explain"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
)

func newExplain(o *options) *cobra.Command {
	var ordinal int64
	cmd := &cobra.Command{
		Use:   "explain (POD | -f FILE)",
		Short: "Say where a pod can go, what it gets there, and why it is Pending",
		Long: `With -f, explain the pod that each workload in the file would create. Nothing is created.
With --dump, take the cluster from the output of kubectl get, and send no request.`,
		Example: `  kubectl zone explain web-0
  kubectl zone explain -f statefulset.yaml --ordinal 2
  kubectl get nodes,namespaces,pods -A -o yaml | kubectl zone explain web-0 --dump -`,
		ValidArgsFunction: o.completeArgs(podNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) > 1 || (len(args) == 1) == (len(o.files) > 0):
				return errors.New("name one pod, or else a file with -f")
			case cmd.Flags().Changed("ordinal") && (ordinal < 0 || len(o.files) == 0):
				return errors.New("--ordinal goes with -f, and cannot be negative")
			case slices.Contains(o.files, "-") && slices.Contains(o.dumps, "-"):
				return errors.New("only one of -f and --dump can read standard input")
			case !cmd.Flags().Changed("ordinal"):
				ordinal = -1
			}
			return o.explain(cmd.Context(), args, ordinal)
		},
	}
	o.addFilenameFlag(cmd)
	cmd.Flags().Int64Var(&ordinal, "ordinal", 0, "With -f, which replica of a StatefulSet or Indexed Job to explain. Default: the first.")
	cmd.Flags().StringArrayVar(&o.dumps, "dump", nil, "Take the cluster from the YAML or JSON of kubectl get: a file, a directory, or - for standard input. May be repeated.")
	return cmd
}

func (o *options) explain(ctx context.Context, podNames []string, ordinal int64) error {
	files, err := manifest.ReadFiles(o.files, o.In)
	if err != nil {
		return err
	}
	subjects, err := explain.FromFiles(files, ordinal)
	if err != nil {
		return err
	}
	o.dumpOptions.WholePods = podNames
	s, err := o.connect(ctx, toSimulate)
	if err != nil {
		return err
	}
	for _, name := range podNames {
		pod, err := s.pod(ctx, name)
		if err != nil {
			return err
		}
		subjects = append(subjects, explain.Subject{Pod: pod})
	}
	for i, subject := range subjects {
		pod := subject.Pod
		subjects[i].DefaultNamespace = s.namespace
		if pod.Namespace = cmp.Or(pod.Namespace, s.namespace); s.givenNamespace != "" && pod.Namespace != s.namespace {
			return fmt.Errorf("%s is not in namespace %s, which -n names", subject.From, s.namespace)
		}
	}
	explanations, err := explain.Explain(ctx, s.Cluster, s.setup, subjects, time.Now())
	if err != nil {
		return err
	}
	report := &explain.Report{Config: s.setup.Source, Pods: explanations}
	if slices.ContainsFunc(explanations, func(e *explain.Explanation) bool { return e.Verdict == explain.Unknown }) {
		_, hidden := s.Nodes() // Without them the report is no answer.
		return cmp.Or(o.answer(report, true), hidden)
	}
	return o.answer(report, !slices.ContainsFunc(explanations, func(e *explain.Explanation) bool { return !e.Verdict.Good() }))
}

func (s *session) pod(ctx context.Context, name string) (*v1.Pod, error) {
	if kind, rest, qualified := strings.Cut(name, "/"); qualified {
		if kind != "pod" && kind != "pods" && kind != "po" {
			return nil, fmt.Errorf("%s is not a pod; for a workload, run: kubectl get %s -o yaml | kubectl zone explain -f -", name, name)
		}
		name = rest
	}
	pod, err := s.Client.CoreV1().Pods(s.namespace).Get(ctx, name, metav1.GetOptions{})
	return pod, reader.Denied(err, "get pod "+name+" in "+reader.Scope(s.namespace))
}
