// Command demo shows pods getting their zone on a real API server.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"text/tabwriter"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

const (
	manifest = "manifests/examples/zone-env.yaml"
	replicas = 4
)

func main() {
	keep := flag.Bool("keep", false, "Keep the cluster up until Ctrl-C, and print a kubeconfig.")
	config := flag.String("config", "", "A KubeSchedulerConfiguration for the scheduler.")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *keep, *config)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, keep bool, config string) error {
	fmt.Println("Building zone-scheduler, etcd, kube-apiserver and kube-controller-manager")
	binary, err := localcluster.ZoneScheduler.Build(ctx, os.Stdout)
	if err != nil {
		return err
	}
	cluster, err := localcluster.Start(ctx, localcluster.Options{Progress: os.Stdout})
	if err != nil {
		return err
	}
	defer cluster.Stop()
	fmt.Println("The API server is up at", cluster.Config.Host)

	nodes := []*v1.Node{
		sample.Node("control-plane", "", "node-role.kubernetes.io/control-plane="),
		sample.Node("worker-a", "a"),
		sample.Node("worker-b", "b"),
	}
	for _, node := range nodes {
		if _, err := cluster.Client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	scheduler, err := cluster.StartScheduler(binary, "--config="+config)
	if err != nil {
		return err
	}
	defer scheduler.Stop()

	fmt.Printf("Nodes: control-plane (no zone), worker-a (zone a), worker-b (zone b)\nApplying %s\n\n", manifest)
	pods, err := deploy(ctx, cluster, scheduler)
	if err != nil {
		return err
	}
	if err := report(pods, nodes); err != nil || !keep {
		return err
	}
	fmt.Printf("\nThe cluster stays up until Ctrl-C. It has no kubelets, so pods are bound but never run.\n"+
		"A node of your own needs status.allocatable, like those in `kubectl get nodes -o yaml`.\n\n  export KUBECONFIG=%s\n", cluster.Kubeconfig)
	<-ctx.Done()
	return nil
}

func deploy(ctx context.Context, cluster *localcluster.Cluster, scheduler *localcluster.Scheduler) ([]v1.Pod, error) {
	root, err := localcluster.Root()
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(filepath.Join(root, manifest))
	if err != nil {
		return nil, err
	}
	if err := cluster.Apply(ctx, metav1.NamespaceDefault, text); err != nil {
		return nil, err
	}
	var bound *v1.PodList
	err = scheduler.Await(ctx, func(ctx context.Context) error {
		bound, err = cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName!="})
		if err == nil && len(bound.Items) < replicas {
			return fmt.Errorf("%d of %d pods are bound", len(bound.Items), replicas)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return bound.Items, nil
}

func report(pods []v1.Pod, nodes []*v1.Node) error {
	var wrong []error
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "POD\tNODE\tZONE ANNOTATION")
	for _, pod := range pods {
		zone := pod.Annotations[sample.Zone]
		fmt.Fprintf(table, "%s\t%s\t%s\n", pod.Name, pod.Spec.NodeName, zone)
		if zone == "" || !slices.ContainsFunc(nodes, func(node *v1.Node) bool { return node.Name == pod.Spec.NodeName && node.Labels[sample.Zone] == zone }) {
			wrong = append(wrong, fmt.Errorf("pod %s does not carry the zone of a worker that it is on", pod.Name))
		}
	}
	if err := errors.Join(table.Flush(), errors.Join(wrong...)); err != nil {
		return err
	}
	fmt.Println("\nOK: every pod is on a worker, and carries that worker's zone.")
	return nil
}
