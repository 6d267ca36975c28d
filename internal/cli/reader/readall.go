package reader

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
