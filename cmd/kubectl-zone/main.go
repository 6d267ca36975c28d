// Command kubectl-zone explains and checks what zone-scheduler does with a pod.
package main

import (
	"context"
	"os"

	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/klog/v2"

	"github.com/zone-scheduler/zone-scheduler/internal/cli"
)

func main() {
	// The scheduler's code logs as a server does. All that a user needs is in the report, or the error.
	klog.SetLogger(klog.Logger{})
	os.Exit(cli.Run(context.Background(), os.Args, genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}))
}
