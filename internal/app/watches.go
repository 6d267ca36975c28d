package app

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// reportStuckWatches logs a remedy for a watch that cannot succeed. The scheduler does not start
// until every informer has synced, and client-go's own log line names no remedy.
func reportStuckWatches(ctx context.Context, leaseNamespace string) {
	var mu sync.Mutex
	reported := map[string]time.Time{}
	upstream.OnFailedWatch(func(resource string, err error) {
		remedy := remedyFor(err, resource, leaseNamespace)
		mu.Lock()
		defer mu.Unlock()
		if remedy != "" && time.Since(reported[resource]) > 30*time.Second {
			reported[resource] = time.Now()
			klog.FromContext(ctx).Error(err, "Cannot watch "+resource+", which scheduling needs", "remedy", remedy)
		}
	})
}

func remedyFor(err error, resource, leaseNamespace string) string {
	switch {
	case errors.IsForbidden(err) && strings.HasPrefix(resource, "leases."):
		return fmt.Sprintf("grant the scheduler's ServiceAccount get, list, watch, create, update and delete on %s in namespace %s with an RBAC Role; group records are kept there", resource, leaseNamespace)
	case errors.IsForbidden(err):
		return fmt.Sprintf("grant the scheduler's ServiceAccount get, list and watch on %s with an RBAC ClusterRole, as the chart does", resource)
	case errors.IsNotFound(err):
		return fmt.Sprintf("the API server does not serve %s: enable it there with --runtime-config, or turn off the feature that needs it here with --feature-gates or --emulated-version", resource)
	case errors.IsUnauthorized(err):
		return "the API server does not accept the scheduler's credentials: check its ServiceAccount token or kubeconfig"
	}
	return ""
}
