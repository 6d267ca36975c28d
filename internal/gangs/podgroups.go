package gangs

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	apiequality "k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/apiclient"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/worker"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
)

const probeInterval = 2 * time.Second

// source watches one kind of PodGroup, and its succeeded pods, whenever that kind is served.
// It stays out of the shared informer factories, which would hold up the start until it is.
type source struct {
	coordinator *Coordinator
	native      bool
	groups      dynamic.Interface
	// asked has it probe at once.
	asked chan struct{}

	mu sync.Mutex
	// specs is nil while they cannot be read. err then says why, once that is known.
	specs     map[podgroups.Name]parsed
	succeeded coreinformers.PodIndexInformer
	err       error
}

type parsed struct {
	spec    podgroups.Spec
	refusal *podgroups.Refusal
}

func (c *Coordinator) newSource(client dynamic.Interface, native bool) *source {
	return &source{coordinator: c, native: native, groups: client, asked: make(chan struct{}, 1)}
}

// wanted reports whether any pod of ours names this kind. Until one does, it costs no requests.
func (s *source) wanted() bool {
	c := s.coordinator
	c.mu.Lock()
	defer c.mu.Unlock()
	for uid, g := range c.gangOf {
		if g.name.Native == s.native && c.Profile(g.members[uid].pod.Spec.SchedulerName) != nil {
			return true
		}
	}
	return false
}

func (s *source) changedAll() {
	s.coordinator.do(func() {
		for name := range s.coordinator.gangs {
			if name.Native == s.native {
				s.coordinator.podGroupChanged(name)
			}
		}
	})
}

func (s *source) run(ctx context.Context) {
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	// Kubernetes' own kind has no label to select its succeeded pods by, so it is watched only when it is wanted.
	for probe := !s.native; ; probe = s.wanted() {
		if probe {
			s.fail(ctx, s.probe(ctx))
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-s.asked:
		}
	}
}

// probe watches the newest version that is served. It returns when none is, or may be read.
func (s *source) probe(ctx context.Context) (err error) {
	for _, resource := range podgroups.Resources(s.native) {
		if _, err = s.groups.Resource(resource).List(ctx, metav1.ListOptions{Limit: 1}); err == nil {
			return s.watch(ctx, resource)
		} else if !apierrors.IsNotFound(err) {
			break
		}
	}
	return err
}

func (s *source) watch(ctx context.Context, resource schema.GroupVersionResource) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	ctx = apiclient.Temporary(ctx)
	informer := dynamicinformer.NewFilteredDynamicInformer(s.groups, resource, metav1.NamespaceAll, 0, nil, nil).Informer()
	err := informer.SetWatchErrorHandlerWithContext(func(_ context.Context, _ *cache.Reflector, err error) {
		if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			stop(err)
		}
	})
	if err != nil {
		return err
	}
	specs := map[podgroups.Name]parsed{}
	events := worker.Observe(cache.NewTypedSharedIndexInformer[*unstructured.Unstructured](informer), func(before, after *unstructured.Unstructured) {
		if before != nil && after != nil && before.GetUID() == after.GetUID() && apiequality.Semantic.DeepEqual(before.Object["spec"], after.Object["spec"]) {
			return
		}
		group := cmp.Or(after, before)
		name := podgroups.Name{Namespace: group.GetNamespace(), Name: group.GetName(), Native: s.native}
		s.mu.Lock()
		if delete(specs, name); after != nil {
			spec, err := podgroups.Parse(after)
			refusal, _ := errors.AsType[*podgroups.Refusal](err)
			specs[name] = parsed{spec, refusal}
		}
		s.mu.Unlock()
		s.coordinator.do(func() { s.coordinator.podGroupChanged(name) })
	})
	succeeded, err := s.coordinator.watchSucceeded(s.native)
	if err != nil {
		return err
	}
	go informer.RunWithContext(ctx)
	go succeeded.RunWithContext(ctx)
	if cache.WaitFor(ctx, "", events.HasSyncedChecker(), succeeded.HasSyncedChecker()) {
		s.mu.Lock()
		s.specs, s.succeeded, s.err = specs, succeeded, nil
		s.mu.Unlock()
		s.changedAll()
	}
	<-ctx.Done()
	return context.Cause(ctx)
}

func (s *source) explain(err error) error {
	resource := podgroups.Resource(s.native).String()
	switch {
	case apierrors.IsNotFound(err) && s.native:
		return errors.New("the API server serves " + resource + " in no version that this scheduler knows (v1beta1, v1alpha3 or v1alpha2)")
	case apierrors.IsNotFound(err):
		return errors.New("the PodGroup CRD (" + resource + ") is not installed")
	case apierrors.IsForbidden(err):
		return errors.New("the scheduler may not list and watch " + resource + ` (the chart's value "features.podGroups")`)
	}
	return errors.New("the API server does not answer for PodGroups")
}

func (s *source) fail(ctx context.Context, err error) {
	err = s.explain(err)
	s.mu.Lock()
	same := s.err != nil && err.Error() == s.err.Error()
	s.specs, s.succeeded, s.err = nil, nil, err
	s.mu.Unlock()
	if !same && ctx.Err() == nil {
		klog.FromContext(ctx).Info("Pods of a PodGroup will wait; other pods are not affected", "cause", err.Error())
		s.changedAll()
	}
}

// awaited reports whether a pod names this kind, and it is not yet known whether it can be read.
func (s *source) awaited() bool {
	s.mu.Lock()
	unknown := s.specs == nil && s.err == nil
	s.mu.Unlock()
	return unknown && s.wanted()
}

func (s *source) get(name podgroups.Name) parsed {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch group, found := s.specs[name]; {
	case found:
		return group
	case s.specs != nil:
		return parsed{refusal: name.Missing()}
	case s.err != nil:
		return parsed{refusal: name.Refusal("cannot be read: " + s.err.Error())}
	}
	select {
	case s.asked <- struct{}{}:
	default:
	}
	return parsed{refusal: name.Refusal("cannot be read: PodGroups are still being listed")}
}
