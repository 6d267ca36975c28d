package app

import (
	"context"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	appconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/apiclient"
)

// shapeClients replaces kube-scheduler's clients with ones that go through traffic.
// Leader election keeps its own client, so that a renewal never waits for an in-flight limit.
func shapeClients(ctx context.Context, base *appconfig.Config, traffic *apiclient.Traffic) (err error) {
	if base.KubeConfig, err = traffic.Shape(base.KubeConfig); err != nil {
		return err
	}
	if base.Client, err = kubernetes.NewForConfig(rest.AddUserAgent(base.KubeConfig, "scheduler")); err != nil {
		return err
	}
	dynamicClient, err := dynamic.NewForConfig(base.KubeConfig)
	if err != nil {
		return err
	}
	base.DynInformerFactory = dynamicinformer.NewDynamicSharedInformerFactory(dynamicClient, 0)
	// Events have a client, and so a rate limit, of their own.
	eventClient, err := kubernetes.NewForConfig(base.KubeConfig)
	if err != nil {
		return err
	}
	base.EventBroadcaster.StartRecordingToSink(ctx.Done()) // The old broadcaster still carries the Events of leader election.
	base.EventBroadcaster = events.NewEventBroadcasterAdapterWithContext(ctx, eventClient)
	return nil
}
