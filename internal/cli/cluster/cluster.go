// Package cluster reads what the commands need from the API server, each thing once.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

const unfinished = "status.phase!=Succeeded,status.phase!=Failed"

// Cluster is one command's view of a cluster.
type Cluster struct {
	Client kubernetes.Interface
	// RecordNamespace holds the group records and the closings.
	RecordNamespace string
	// Nodes lists the nodes, by name.
	Nodes func() ([]*v1.Node, error)
	// Pods lists the unfinished pods of every namespace.
	Pods func() ([]*v1.Pod, error)
}

// New reads nothing until asked.
func New(ctx context.Context, client kubernetes.Interface, recordNamespace string) *Cluster {
	c := &Cluster{Client: client, RecordNamespace: recordNamespace}
	c.Nodes = sync.OnceValues(func() ([]*v1.Node, error) {
		nodes, err := list[*v1.Node](ctx, client.CoreV1().Nodes().List, metav1.ListOptions{})
		return nodes, Denied(err, "list nodes")
	})
	c.Pods = sync.OnceValues(func() ([]*v1.Pod, error) { return c.PodsIn(ctx, metav1.NamespaceAll, "") })
	return c
}

// PodsIn lists the unfinished pods that a label selector matches.
func (c *Cluster) PodsIn(ctx context.Context, namespace, selector string) ([]*v1.Pod, error) {
	options := metav1.ListOptions{LabelSelector: selector, FieldSelector: unfinished}
	pods, err := list[*v1.Pod](ctx, c.Client.CoreV1().Pods(namespace).List, options)
	return pods, Denied(err, "list pods in "+Scope(namespace))
}

// Scope names a namespace, or all of them.
func Scope(namespace string) string {
	if namespace == metav1.NamespaceAll {
		return "all namespaces"
	}
	return "namespace " + namespace
}

// Replaced reports whether a pod is being deleted, and has all the replacement that it will get. A StatefulSet waits until it has gone.
func Replaced(pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return pod.DeletionTimestamp != nil && (owner == nil || owner.Kind != "StatefulSet")
}

// NodeInfos puts pods on their nodes, to be added up as the scheduler does it.
func NodeInfos(nodes []*v1.Node, pods []*v1.Pod) []*framework.NodeInfo {
	onNode := map[string][]*v1.Pod{}
	for _, pod := range pods {
		onNode[pod.Spec.NodeName] = append(onNode[pod.Spec.NodeName], pod)
	}
	infos := make([]*framework.NodeInfo, len(nodes))
	for i, node := range nodes {
		infos[i] = framework.NewNodeInfo(onNode[node.Name]...)
		infos[i].SetNode(node)
	}
	return infos
}

func list[Item, List runtime.Object](ctx context.Context, page func(context.Context, metav1.ListOptions) (List, error), options metav1.ListOptions) ([]Item, error) {
	var items []Item
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return page(ctx, options)
	})
	err := pages.EachListItem(ctx, options, func(item runtime.Object) error {
		items = append(items, item.(Item))
		return nil
	})
	return items, err
}

type deniedError struct {
	action string
	cause  error
}

func (e deniedError) Error() string { return "you may not " + e.action }
func (e deniedError) Unwrap() error { return e.cause }

// Denied names the action that failed, in the words of an RBAC rule if it was forbidden.
func Denied(err error, action string) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err):
		return deniedError{action, err}
	case Hidden(err):
		return err
	}
	return fmt.Errorf("cannot %s: %w", action, err)
}

// Hidden reports whether a read failed only because the user's rights, or a dump, leave the objects out.
func Hidden(err error) bool {
	_, notDumped := errors.AsType[notDumpedError](err)
	return notDumped || apierrors.IsForbidden(err)
}
