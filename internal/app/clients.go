package app

import (
	"context"

	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	appconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/apiclient"
)

// shapeClients replaces upstream's clients with ones that go through traffic.
// Leader election keeps its own, so that a renewal never waits in a lane.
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
	base.EventBroadcaster.StartRecordingToSink(ctx.Done()) // It still carries the Events of leader election.
	base.EventBroadcaster = events.NewEventBroadcasterAdapterWithContext(ctx, eventClient)
	return nil
}

// unreadyWhenStalled fails /readyz while a view has stalled. Upstream's list of
// checks cannot be added to, but it answers 500 with an authorizer's error.
func unreadyWhenStalled(next authorizer.Authorizer, views *apiclient.Views) authorizer.Authorizer {
	return authorizer.AuthorizerFunc(func(ctx context.Context, request authorizer.Attributes) (authorizer.Decision, string, error) {
		decision, reason, err := next.Authorize(ctx, request)
		if decision == authorizer.DecisionAllow && request.GetPath() == "/readyz" {
			if stalled := views.Check(); stalled != nil {
				return authorizer.DecisionNoOpinion, "", stalled
			}
		}
		return decision, reason, err
	})
}
