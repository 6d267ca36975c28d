package reader

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/assembly/offline"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/storage"
	"github.com/zone-scheduler/zone-scheduler/internal/placement"
)

// Gap is a kind that ReadAll could not read.
type Gap struct {
	// Resource is its name for kubectl get.
	Resource string `json:"resource"`
	Cause    Cause  `json:"cause"`
	Reason   string `json:"reason"`
}

// Cause is why there is a gap.
type Cause string

// The causes.
const (
	Forbidden Cause = "forbidden"
	NotServed Cause = "notServed"
	NotDumped Cause = "notDumped"
)

// Progress is told how far a long read has come, such as "read 12000 objects". It may be nil.
type Progress func(done string)

type counter struct {
	progress Progress
	objects  int
}

func (c *counter) count() {
	const step = 500
	if c.objects++; c.progress != nil && c.objects%step == 0 {
		c.progress(fmt.Sprintf("read %d objects", c.objects))
	}
}

// Gap returns nil if the resource was read.
func (c *Cluster) Gap(resource string) *Gap {
	if at := slices.IndexFunc(c.Gaps, func(gap Gap) bool { return gap.Resource == resource }); at >= 0 {
		return &c.Gaps[at]
	}
	return nil
}

// ReadAll reads all that decides which pods the cluster would create, and where they could go. A kind that is hidden or not served is a gap, and no error.
func (c *Cluster) ReadAll(ctx context.Context, progress Progress) error {
	c.counter.progress = progress
	for _, k := range allKinds {
		r := request{resource: k.resource}
		if k == Leases.kind {
			r.namespace = c.RecordNamespace
		}
		switch err := k.List(ctx, c, r.namespace); {
		case apierrors.IsNotFound(c.answers[r]):
			c.Gaps = append(c.Gaps, Gap{k.resource, NotServed, "the API server does not serve " + k.resource + " in a version that this one reads"})
		case apierrors.IsForbidden(err):
			c.Gaps = append(c.Gaps, Gap{k.resource, Forbidden, err.Error()})
		case Hidden(err):
			c.Gaps = append(c.Gaps, Gap{k.resource, NotDumped, err.Error()})
		case err != nil:
			return err
		}
	}
	return nil
}

// Placement reads a namespace's pods and all that their homes depend on, and starts a scheduler in memory that answers until ctx ends.
// It fails if the pods are hidden. Whatever else is hidden becomes a note.
func (c *Cluster) Placement(ctx context.Context, s *setup.Setup, namespace string) (*placement.Shared, error) {
	if err := Pods.List(ctx, c, namespace); err != nil {
		return nil, err
	}
	var namespacesErr error
	if namespace == metav1.NamespaceAll {
		namespacesErr = Namespaces.List(ctx, c, metav1.NamespaceAll)
	} else {
		_, namespacesErr = Namespaces.Get(ctx, c, "", namespace)
	}
	tolerate := func(what string, err error) error { return c.Tolerate(what+" are not taken into account", err) }
	err := cmp.Or(tolerate("Nodes", Nodes.List(ctx, c, "")), tolerate("The settings of Namespaces", namespacesErr), tolerate("Group records", Leases.List(ctx, c, c.RecordNamespace)))
	hasClaims := false
	for _, pod := range c.State.PodsIn(namespace) {
		Namespaces.Put(c, c.State.Namespace(pod.Namespace)) // The plugins refuse a pod without one.
		hasClaims = hasClaims || slices.ContainsFunc(pod.Spec.Volumes, func(volume v1.Volume) bool { return storage.ClaimName(pod, &volume) != "" })
	}
	if hasClaims {
		err = cmp.Or(err, tolerate("Volumes", c.ListVolumes(ctx, namespace)), tolerate("The zones that StorageClasses allow", StorageClasses.List(ctx, c, "")))
	}
	if err != nil {
		return nil, err
	}
	sched, err := offline.Assemble(ctx, offline.Cluster{Objects: c.Objects(), Config: s.Scheduler, RecordNamespace: c.RecordNamespace})
	if err != nil {
		return nil, fmt.Errorf("cannot simulate the scheduler: %w", err)
	}
	sched.Placement.Freeze()
	return sched.Placement, nil
}

// ListVolumes reads a namespace's claims, and the volumes.
func (c *Cluster) ListVolumes(ctx context.Context, namespace string) error {
	if err := VolumeClaims.List(ctx, c, namespace); err != nil {
		return err
	}
	return Volumes.List(ctx, c, "")
}
