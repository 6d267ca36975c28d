package requeue

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// stubHandle serves a fake cluster, and notes which pods are woken.
type stubHandle struct {
	fwk.Handle
	client  kubernetes.Interface
	factory informers.SharedInformerFactory

	mu    sync.Mutex
	woken []string
}

func newStubHandle(objects ...runtime.Object) *stubHandle {
	client := fake.NewClientset(objects...)
	return &stubHandle{client: client, factory: informers.NewSharedInformerFactory(client, 0)}
}

func (h *stubHandle) ClientSet() kubernetes.Interface                        { return h.client }
func (h *stubHandle) SharedInformerFactory() informers.SharedInformerFactory { return h.factory }

func (h *stubHandle) Activate(_ klog.Logger, pods map[string]*v1.Pod) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, pod := range pods {
		h.woken = append(h.woken, pod.Name)
	}
}

func (h *stubHandle) start(t *testing.T) {
	h.factory.Start(t.Context().Done())
	synctest.Wait()
}

// wantWoken moves the fake clock by d, and checks the wake-ups since its last call, in order of name.
func (h *stubHandle) wantWoken(t *testing.T, d time.Duration, want string) {
	t.Helper()
	time.Sleep(d)
	synctest.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	slices.Sort(h.woken)
	if got := strings.Join(h.woken, " "); got != want {
		t.Errorf("woke %q, want %q", got, want)
	}
	h.woken = nil
}

func podIn(namespace, name string, options ...sample.Option) *v1.Pod {
	pod := sample.Pod(name, options...)
	pod.Namespace, pod.UID = namespace, types.UID(name)
	return pod
}
