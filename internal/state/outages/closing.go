package outages

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// The stored format of a closing. See "Stored formats" in docs/reference.md.
const (
	// ClosedLabel marks a Lease as a closing, and holds the zone. Releases from before closings do not select such Leases.
	ClosedLabel = settings.Prefix + "closed-zone"

	formatAnnotation     = settings.Prefix + "format"
	zoneLabelsAnnotation = settings.Prefix + "zone-labels"

	format = "1"
)

// LongestClosing is the longest duration that a Lease can store. A closing may also have no end.
const LongestClosing = math.MaxInt32 * time.Second

// Closing is an operator's order that no new pod goes to a zone.
type Closing struct {
	Zone       string
	ZoneLabels zones.Labels
	// Until is zero for a closing that lasts until it is deleted. It is stored in whole seconds after Since.
	Since, Until time.Time

	// UID and ResourceVersion are the Lease's.
	UID             types.UID
	ResourceVersion string
}

// LeaseName returns the name of the closing's Lease.
func (c *Closing) LeaseName() string { return leaseName("closed", c.ZoneLabels[0], c.Zone) }

func leaseName(state, zoneLabel, zone string) string {
	sum := sha256.Sum256([]byte(zoneLabel + "\n" + zone))
	return fmt.Sprintf("zone-%s-%x", state, sum[:16])
}

// Holds reports whether the zone is closed at now.
func (c *Closing) Holds(now time.Time) bool { return c.Until.IsZero() || now.Before(c.Until) }

// Lease returns the stored form, for the scheduler's namespace.
func (c *Closing) Lease(namespace string) *coordinationv1.Lease {
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: c.LeaseName(), UID: c.UID, ResourceVersion: c.ResourceVersion,
			Labels:      map[string]string{ClosedLabel: c.Zone},
			Annotations: map[string]string{formatAnnotation: format, zoneLabelsAnnotation: c.ZoneLabels.String()},
		},
		Spec: coordinationv1.LeaseSpec{AcquireTime: &metav1.MicroTime{Time: c.Since}},
	}
	if !c.Until.IsZero() {
		length := min(max(c.Until.Sub(c.Since), time.Second), LongestClosing)
		lease.Spec.LeaseDurationSeconds = new(int32((length + time.Second - 1) / time.Second))
	}
	return lease
}

// Decode reads a closing's Lease.
func Decode(lease *coordinationv1.Lease) (*Closing, error) {
	c := &Closing{
		Zone: lease.Labels[ClosedLabel], ZoneLabels: settings.SplitList(lease.Annotations[zoneLabelsAnnotation]),
		Since: lease.CreationTimestamp.Time, UID: lease.UID, ResourceVersion: lease.ResourceVersion,
	}
	if lease.Spec.AcquireTime != nil {
		c.Since = lease.Spec.AcquireTime.Time
	}
	if seconds := lease.Spec.LeaseDurationSeconds; seconds != nil {
		c.Until = c.Since.Add(time.Duration(*seconds) * time.Second)
	}
	noKey := func(key string) bool { return len(validation.IsQualifiedName(key)) > 0 }
	var err error
	switch found := lease.Annotations[formatAnnotation]; {
	case found != format:
		err = fmt.Errorf("its format is %s and this release reads %q", message.Quote(found), format)
	case c.Zone == "" || len(c.ZoneLabels) == 0 || slices.ContainsFunc(c.ZoneLabels, noKey) || c.LeaseName() != lease.Name:
		err = errors.New("it lacks a zone or valid zone labels, or its name is not its zone's")
	default:
		return c, nil
	}
	return nil, fmt.Errorf("the closing %s/%s is unreadable, and closes nothing: %w; delete that Lease, and close the zone again", lease.Namespace, lease.Name, err)
}

// activeClosings groups the closings that are in force at now by their zone labels.
func activeClosings(all []*Closing, now time.Time) []zones.Closings {
	byLabels := map[string][]string{}
	for _, c := range all {
		if c.Holds(now) {
			byLabels[c.ZoneLabels.String()] = append(byLabels[c.ZoneLabels.String()], c.Zone)
		}
	}
	var sorted []zones.Closings
	for labels, names := range byLabels {
		slices.Sort(names)
		sorted = append(sorted, zones.Closings{Labels: strings.Split(labels, ","), Zones: scope.NewSet(names...)})
	}
	slices.SortFunc(sorted, func(a, b zones.Closings) int { return slices.Compare(a.Labels, b.Labels) })
	return sorted
}
