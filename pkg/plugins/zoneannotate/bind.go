package zoneannotate

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/apiclient"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/search/cycle"
)

const deliveryKey cycle.Key[*delivery] = Name + "/delivery"

// delivery is the labels and annotations to write for one pod, kept from Reserve to Bind.
type delivery struct {
	requestState
	pod    *v1.Pod
	node   *v1.Node
	writes *fields.Writes
	// fellBackFrom is cycle.FellBackFrom, and cost is cycle.Cost.
	fellBackFrom string
	cost         map[string]string
}

// Reserve keeps the Node object, because the next cycle may change the snapshot once binding starts.
func (p *plugin) Reserve(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	request, err := p.request(ctx, state, pod)
	if err != nil {
		return cycle.Refuse(err)
	}
	node, err := p.handle.SnapshotSharedLister().NodeInfos().Get(nodeName)
	if err != nil {
		return fwk.AsStatus(err)
	}
	if reason := request.Reject(node.Node()); reason != "" {
		return cycle.RefuseNode(reason)
	}
	cycle.Annotates.Write(state, true)
	deliveryKey.Write(state, &delivery{requestState: request, pod: pod, node: node.Node()})
	return nil
}

// Unreserve has nothing to undo: the next attempt corrects any labels that this one wrote.
func (*plugin) Unreserve(context.Context, fwk.CycleState, *v1.Pod, string) {}

// PreBindPreFlight prepares the values, so that the framework can skip PreBind unless an extender binds the pod.
func (p *plugin) PreBindPreFlight(_ context.Context, state fwk.CycleState, pod *v1.Pod, _ string) (*fwk.PreBindPreFlightResult, *fwk.Status) {
	if _, err := prepared(state); err != nil {
		return nil, fwk.AsStatus(err)
	}
	return nil, cycle.PreBindOnlyForExtender(p.handle, pod)
}

// PreBind prepares the values, if PreBindPreFlight has not. An extender sends its own Binding, so for its pods the values are patched in.
func (p *plugin) PreBind(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ string) *fwk.Status {
	d, err := prepared(state)
	if err != nil || !cycle.BoundByExtender(p.handle, pod) {
		return fwk.AsStatus(err)
	}
	return fwk.AsStatus(p.deliver(ctx, d, func() error { return p.patch(ctx, d, fields.Label, fields.Annotation) }))
}

// Bind patches the labels, if the pod gets any, and sends the annotations on the Binding.
func (p *plugin) Bind(ctx context.Context, state fwk.CycleState, _ *v1.Pod, _ string) *fwk.Status {
	d, err := prepared(state)
	if err != nil {
		return fwk.AsStatus(err)
	}
	if _, member := podgroups.Of(d.pod); member {
		ctx = apiclient.ForGangs(ctx)
	}
	return fwk.AsStatus(p.deliver(ctx, d, func() error {
		if err := p.patch(ctx, d, fields.Label); err != nil {
			return err
		}
		return p.bind(ctx, d)
	}))
}

func prepared(state fwk.CycleState) (*delivery, error) {
	d, found := deliveryKey.Read(state)
	if !found {
		return nil, errors.New(Name + " must also be enabled at the reserve extension point")
	}
	if d.writes != nil {
		return d, nil
	}
	d.fellBackFrom, _ = cycle.FellBackFrom.Read(state)
	d.cost, _ = cycle.Cost.Read(state)
	return d, d.prepare()
}

func (d *delivery) prepare() (err error) {
	if d.writes, err = d.Writes(d.node); err != nil {
		return err
	}
	if d.fellBackFrom != d.pod.Annotations[settings.FellBackFrom] {
		d.Annotate(d.writes, map[string]string{settings.FellBackFrom: d.fellBackFrom})
	}
	if len(d.cost) > 0 && shares.CostOf(d.pod).By != shares.Author {
		d.Annotate(d.writes, d.cost)
	}
	return nil
}

// deliver calls send. On a conflict it reads the pod again, recomputes the values and retries.
func (p *plugin) deliver(ctx context.Context, d *delivery, send func() error) error {
	if len(d.cost) > 0 && cycle.AuthorSetCost(p.handle, d.pod) {
		d.cost = nil
		if err := d.prepare(); err != nil {
			return err
		}
	}
	stale := false
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if stale {
			if delivered, err := p.refresh(ctx, d); delivered || err != nil {
				return err
			}
		}
		stale = true
		return send()
	})
	if err != nil {
		return err
	}
	for _, want := range d.writes.Written {
		metrics.FieldsWritten.WithLabelValues(want.MetricKey(), string(want.Form)).Inc()
	}
	for _, want := range d.writes.Missing {
		metrics.FieldsMissing.WithLabelValues(want.MetricKey(), string(want.Form)).Inc()
	}
	return nil
}

func (p *plugin) refresh(ctx context.Context, d *delivery) (delivered bool, err error) {
	live, err := p.handle.ClientSet().CoreV1().Pods(d.pod.Namespace).Get(ctx, d.pod.Name, metav1.GetOptions{})
	switch {
	case err != nil:
		return false, err
	case live.UID != d.pod.UID || live.DeletionTimestamp != nil:
		return false, errors.New("the pod was deleted before it could be bound")
	case live.Spec.NodeName == d.node.Name:
		return true, nil // Our Binding arrived, and its reply did not.
	case live.Spec.NodeName != "":
		return false, fmt.Errorf("the pod is bound already, to node %q", live.Spec.NodeName)
	}
	d.pod = live
	if d.Request, err = p.catalog.Request(live, d.namespace, p.owners.Controller(live)); err != nil {
		return false, err
	}
	return false, d.prepare()
}

// patch includes the pod's resourceVersion, so it cannot relabel a pod that an earlier attempt has bound to another node unnoticed.
func (p *plugin) patch(ctx context.Context, d *delivery, forms ...fields.Form) error {
	patch, err := d.writes.Patch(d.pod, forms...)
	if patch == nil || err != nil {
		return err
	}
	patched, err := p.handle.ClientSet().CoreV1().Pods(d.pod.Namespace).Patch(ctx, d.pod.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsForbidden(err) {
		return fmt.Errorf(`writing labels needs the right to patch pods (the chart's value "features.labels"): %w`, err)
	}
	if err != nil {
		return fmt.Errorf("writing the node's values on the pod: %w", err)
	}
	d.pod = patched
	return nil
}

func (p *plugin) bind(ctx context.Context, d *delivery) error {
	binding := &v1.Binding{
		ObjectMeta: metav1.ObjectMeta{Namespace: d.pod.Namespace, Name: d.pod.Name, UID: d.pod.UID, Annotations: d.writes.Annotations},
		Target:     v1.ObjectReference{Kind: "Node", Name: d.node.Name},
	}
	if d.Fragile() {
		// A delayed Binding must fail if a later attempt has since written another node's labels.
		binding.ResourceVersion = d.pod.ResourceVersion
	}
	cacher := p.handle.APICacher()
	if cacher == nil {
		return util.BindPod(ctx, p.handle.ClientSet(), binding)
	}
	finished, err := cacher.BindPod(binding)
	if err != nil {
		return err
	}
	return cacher.WaitOnFinish(ctx, finished)
}
