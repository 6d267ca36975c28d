package localcluster

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	nodeutil "k8s.io/component-helpers/node/util"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

// KubeletMode says how much of a kubelet's work the stand-ins do. Each mode includes the ones before it.
type KubeletMode int

// The modes.
const (
	// StartPods reports each bound pod as Running and Ready, once, whatever the state of its node.
	StartPods KubeletMode = iota
	// FollowNodes runs pods only on ready nodes, and makes them Ready again when their node returns.
	// It finishes the deletion of Terminating pods, except on silent nodes.
	FollowNodes
	// Heartbeats renews each node's Lease and keeps it Ready, as Options.NodeLifecycle needs.
	Heartbeats
)

// Kubelets stand in for the kubelet of every node. They run no containers.
type Kubelets struct {
	mode   KubeletMode
	client kubernetes.Interface
	pods   corelisters.PodLister
	nodes  corelisters.NodeLister
	queue  workqueue.TypedRateLimitingInterface[cache.ObjectName]
	stop   func()

	// mu is held for reading during each write, so that none is under way when Silence or HoldUnready returns.
	mu          sync.RWMutex
	silentZones sets.Set[string]
	heldUnready func(*v1.Pod) bool
}

// StartKubelets runs the stand-ins until Stop.
func (c *Cluster) StartKubelets(ctx context.Context, mode KubeletMode) (*Kubelets, error) {
	factory := informers.NewSharedInformerFactory(c.Client, 0)
	pods, nodes := factory.Core().V1().Pods(), factory.Core().V1().Nodes()
	k := &Kubelets{
		mode: mode, client: c.Client, pods: pods.Lister(), nodes: nodes.Lister(), silentZones: sets.New[string](),
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName](10*time.Millisecond, time.Second)),
	}
	_, podsErr := pods.TypedInformer().AddTypedEventHandler(coreinformers.PodHandlerFuncs{
		AddFunc:    k.enqueue,
		UpdateFunc: func(_, pod *v1.Pod) { k.enqueue(pod) },
	})
	_, nodesErr := nodes.TypedInformer().AddTypedEventHandler(coreinformers.NodeHandlerFuncs{
		AddFunc: func(*v1.Node) { k.enqueueAll() },
		UpdateFunc: func(old, node *v1.Node) {
			if readiness(old) != readiness(node) {
				k.enqueueAll()
			}
		},
	})
	if err := errors.Join(podsErr, nodesErr); err != nil {
		k.queue.ShutDown()
		return nil, err
	}

	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	factory.Start(ctx.Done())
	// With one worker, a busy API server would start pods more slowly than they are bound.
	for range 8 {
		running.Go(func() { k.syncPods(ctx) })
	}
	if mode >= Heartbeats {
		running.Go(func() { k.beat(ctx) })
	}
	k.stop = func() {
		cancel()
		k.queue.ShutDown()
		running.Wait()
		factory.Shutdown()
	}
	return k, nil
}

// Stop ends the stand-ins.
func (k *Kubelets) Stop() { k.stop() }

// HoldUnready reports the pods that held accepts as Running but not Ready, until the next call. nil holds none.
func (k *Kubelets) HoldUnready(held func(*v1.Pod) bool) {
	k.change(func() { k.heldUnready = held })
}

// Silence has the kubelets of a zone write nothing more, as after a power cut. It needs the mode Heartbeats.
func (k *Kubelets) Silence(zone string) { k.change(func() { k.silentZones.Insert(zone) }) }

// Revive ends a zone's silence.
func (k *Kubelets) Revive(zone string) { k.change(func() { k.silentZones.Delete(zone) }) }

func (k *Kubelets) change(edit func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	edit()
	k.enqueueAll()
}

func (k *Kubelets) enqueue(pod *v1.Pod) {
	if pod.Spec.NodeName != "" {
		k.queue.Add(cache.MetaObjectToName(pod))
	}
}

func (k *Kubelets) enqueueAll() {
	pods, _ := k.pods.List(labels.Everything()) // A lister does not fail.
	for _, pod := range pods {
		k.enqueue(pod)
	}
}

// SlowToStop is a finalizer. While a terminating pod has it, the kubelets let its grace period run on.
const SlowToStop = "example.com/slow-to-stop"

func (k *Kubelets) syncPods(ctx context.Context) {
	for {
		name, shutDown := k.queue.Get()
		if shutDown {
			return
		}
		pod, err := k.pods.Pods(name.Namespace).Get(name.Name)
		if err == nil {
			err = k.syncPod(ctx, pod)
		}
		// After a conflict, the newer pod comes here anyway.
		if err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			k.queue.Forget(name)
		} else {
			k.queue.AddRateLimited(name)
		}
		k.queue.Done(name)
	}
}

func (k *Kubelets) syncPod(ctx context.Context, pod *v1.Pod) error {
	k.mu.RLock()
	defer k.mu.RUnlock()
	ready := k.heldUnready == nil || !k.heldUnready(pod)
	starts := pod.Status.Phase == v1.PodPending
	changes := pod.Status.Phase == v1.PodRunning && podutil.IsPodReady(pod) != ready
	ends := pod.DeletionTimestamp != nil && !slices.Contains(pod.Finalizers, SlowToStop)
	if k.mode == StartPods {
		if starts {
			return k.reportRunning(ctx, pod, ready)
		}
		return nil
	}
	if !starts && !changes && !ends {
		return nil
	}
	// Not from the cache, which may not show yet that a test has just silenced the node.
	node, err := k.client.CoreV1().Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
	switch {
	case err != nil || k.isSilenced(node) || readiness(node) == v1.ConditionUnknown:
		return err
	case ends:
		now := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
		return k.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, now)
	case readiness(node) == v1.ConditionTrue:
		return k.reportRunning(ctx, pod, ready)
	}
	return nil
}

func (k *Kubelets) reportRunning(ctx context.Context, pod *v1.Pod, ready bool) error {
	pod = pod.DeepCopy()
	pod.Status.Phase = v1.PodRunning
	condition := v1.PodCondition{Type: v1.PodReady, Status: v1.ConditionFalse}
	if ready {
		condition.Status = v1.ConditionTrue
	}
	podutil.UpdatePodCondition(&pod.Status, &condition)
	_, err := k.client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

// isSilenced needs mu.
func (k *Kubelets) isSilenced(node *v1.Node) bool {
	return k.silentZones.Has(node.Labels[v1.LabelTopologyZone])
}

// readiness is Unknown for a node with no Ready condition too.
func readiness(node *v1.Node) v1.ConditionStatus {
	if _, condition := nodeutil.GetNodeCondition(&node.Status, v1.NodeReady); condition != nil {
		return condition.Status
	}
	return v1.ConditionUnknown
}
