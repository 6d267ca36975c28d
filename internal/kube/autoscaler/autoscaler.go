// Package autoscaler finds out whether a cluster has a node autoscaler.
package autoscaler

import (
	"context"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/clock"
)

const cacheTTL = time.Minute

// Detector looks for an autoscaler only on demand, and caches the answer, so it costs an idle scheduler nothing.
type Detector struct {
	Client kubernetes.Interface
	Clock  clock.PassiveClock

	mu      sync.Mutex
	present bool
	expires time.Time
}

// Present reports whether Karpenter's API or the cluster autoscaler's status ConfigMap exists.
// If the request is forbidden it reports true, since there may be an autoscaler.
func (d *Detector) Present(ctx context.Context) (bool, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.Clock.Now().Before(d.expires) {
		return d.present, nil
	}
	err := d.Client.Discovery().RESTClient().Get().AbsPath("/apis/karpenter.sh").Do(ctx).Error()
	if apierrors.IsNotFound(err) {
		_, err = d.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, "cluster-autoscaler-status", metav1.GetOptions{})
	}
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return false, fmt.Errorf("looking for an autoscaler: %w", err)
	}
	d.present, d.expires = !apierrors.IsNotFound(err), d.Clock.Now().Add(cacheTTL)
	return d.present, nil
}
