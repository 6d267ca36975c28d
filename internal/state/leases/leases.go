// Package leases has what the scheduler's stored records have in common. Each is a Lease that a label marks.
// "Stored formats" in docs/reference.md describes them.
package leases

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	coordinationinformers "k8s.io/client-go/informers/coordination/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/worker"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// The annotations of every record, and the format that this release writes and reads.
const (
	FormatAnnotation     = settings.Prefix + "format"
	ZoneLabelsAnnotation = settings.Prefix + "zone-labels"

	Format = "1"
)

// Name returns the name of the record of a kind that parts identify.
func Name(kind string, parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\n")))
	return fmt.Sprintf("zone-%s-%x", kind, sum[:16])
}

// New returns a record without its spec.
func New(namespace, name, label, value, zoneLabels string) *coordinationv1.Lease {
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: name, Labels: map[string]string{label: value},
		Annotations: map[string]string{FormatAnnotation: Format, ZoneLabelsAnnotation: zoneLabels},
	}}
}

// Seconds rounds a duration up, for a Lease's spec.
func Seconds(d time.Duration) *int32 { return new(int32((d + time.Second - 1) / time.Second)) }

// Check returns why a record cannot be read: its format, or else, unless complete is set, that it lacks what is needed.
func Check(lease *coordinationv1.Lease, complete bool, needed string) error {
	if found := lease.Annotations[FormatAnnotation]; found != Format {
		return fmt.Errorf("its format is %s and this release reads %q", message.Quote(found), Format)
	} else if !complete {
		return fmt.Errorf("it lacks %s, or its name does not match its content", needed)
	}
	return nil
}

// Observe is worker.Observe for the Leases with a label. A factory keeps one informer for each Go type, so each label needs a kind of its own.
func Observe(factory informers.SharedInformerFactory, kind runtime.Object, namespace, label string, changed func(before, after *coordinationv1.Lease)) cache.ResourceEventHandlerRegistration {
	informer := factory.InformerFor(kind, func(client kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
		return coordinationinformers.NewFilteredLeaseInformer(client, namespace, resync, nil, func(options *metav1.ListOptions) { options.LabelSelector = label })
	})
	return worker.Observe(coordinationinformers.ToLeaseIndexInformer(informer), func(before, after *coordinationv1.Lease) {
		if after == nil || metav1.HasLabel(after.ObjectMeta, label) { // An in-memory client's watch ignores the selector.
			changed(before, after)
		}
	})
}
