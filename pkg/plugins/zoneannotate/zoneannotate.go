// Package zoneannotate is the scheduler plugin that tells a pod about its node. It keeps the pod off nodes that lack a
// value that it needs, and sends the values as annotations on the Binding, so they are stored together with spec.nodeName.
package zoneannotate

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	coreinformers "k8s.io/client-go/informers/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/config/pluginargs"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/requeue"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = settings.ZoneAnnotatePlugin

const requestKey cycle.Key[*fields.Request] = Name + "/request"

type (
	// Args is the plugin's entry in pluginConfig.
	Args = fields.Args
	// Field is an entry of Args.Fields.
	Field = fields.Field
	// Form is an entry of Field.As: "Annotation" or "Label".
	Form = fields.Form
	// Backfill is Args.Backfill. The zone-scheduler binary runs it, not this plugin.
	Backfill = fields.Backfill
)

type plugin struct {
	handle     fwk.Handle
	catalog    *fields.Catalog
	namespaces *requeue.Namespaces
	state      *cluster.State
}

var (
	_ fwk.PreFilterPlugin   = (*plugin)(nil)
	_ fwk.FilterPlugin      = (*plugin)(nil)
	_ fwk.ReservePlugin     = (*plugin)(nil)
	_ fwk.PreBindPlugin     = (*plugin)(nil)
	_ fwk.BindPlugin        = (*plugin)(nil)
	_ fwk.EnqueueExtensions = (*plugin)(nil)
)

// New is the plugin's factory. Enable it under both multiPoint and bind:
// otherwise DefaultBinder comes first and binds the pod without its values.
func New(ctx context.Context, args runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	catalog, err := pluginargs.Compile(args, field.NewPath("args"), fields.NewCatalog)
	if err != nil {
		return nil, err
	}
	namespaces, err := requeue.WatchNamespaces(ctx, handle)
	if err != nil {
		return nil, err
	}
	factory := handle.SharedInformerFactory()
	pods, timers := factory.Core().V1().Pods().Lister(), requeue.NewTimers(ctx, handle)
	_, err = factory.Core().V1().Nodes().TypedInformer().AddTypedEventHandler(coreinformers.NodeHandlerFuncs{
		// The cloud provider sets providerID after the node registers, and the queue has no event for that.
		UpdateFunc: func(before, after *v1.Node) {
			if before.Spec.ProviderID != after.Spec.ProviderID && catalog.ReadsProviderID() {
				all, _ := pods.List(labels.Everything())
				timers.SetOnceCached(all)
			}
		},
		DeleteFunc: func(node coreinformers.DeletedNode) { catalog.ForgetNode(node.GetName()) },
	})
	if err != nil {
		return nil, err
	}
	metrics.Register()
	return &plugin{handle: handle, catalog: catalog, namespaces: namespaces, state: cluster.New(factory)}, nil
}

func (*plugin) Name() string { return Name }

func (p *plugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if cycle.Resizing(pod) {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	request, err := p.request(ctx, state, pod)
	if err != nil {
		return nil, cycle.Refuse(err)
	}
	requestKey.Write(state, request)
	cycle.Values.Write(state, request)
	if request.FitsEveryNode() {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	return nil, nil
}

func (*plugin) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

func (p *plugin) Filter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, node fwk.NodeInfo) *fwk.Status {
	request, err := p.request(ctx, state, pod)
	if err != nil {
		return cycle.Refuse(err)
	}
	return cycle.RefuseNode(request.Reject(node.Node()))
}

func (p *plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return requeue.Hints(fwk.UpdateNodeLabel|fwk.UpdateNodeAnnotation, func(pod *v1.Pod, before, after *v1.Node) bool {
		namespace, found := p.namespaces.Cached(pod.Namespace)
		if !found {
			return false
		}
		request, err := p.catalog.Request(pod, namespace, p.state.SelectorOf(pod))
		return err == nil && request.MayNowFit(before, after)
	}), nil
}

func (p *plugin) request(ctx context.Context, state fwk.CycleState, pod *v1.Pod) (*fields.Request, error) {
	if stored, found := requestKey.Read(state); found {
		return stored, nil
	}
	return p.newRequest(ctx, pod)
}

func (p *plugin) newRequest(ctx context.Context, pod *v1.Pod) (*fields.Request, error) {
	namespace, err := p.namespaces.Get(ctx, pod.Namespace)
	if err != nil {
		return nil, err
	}
	return p.catalog.Request(pod, namespace, p.state.SelectorOf(pod))
}
