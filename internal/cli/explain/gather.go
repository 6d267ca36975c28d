package explain

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
)

// Facts is everything that an explanation rests on.
type Facts struct {
	Subject
	Setup     *setup.Setup
	Now       time.Time
	Namespace *v1.Namespace
	Nodes     []*v1.Node
	// NodesErr says why Nodes is unknown.
	NodesErr error
	// Neighbours are the cluster's other pods.
	Neighbours []*v1.Pod
	Group      groups.Answer
	// Volumes are the pod's bound volumes, by claim.
	Volumes       map[string]*v1.PersistentVolume
	MissingClaims []string
}

// Gather reads the facts. What the user may not read is left out, and listed as not checked.
func Gather(ctx context.Context, c *cluster.Cluster, s *setup.Setup, subject Subject, now time.Time) (*Facts, error) {
	f := &Facts{Subject: subject, Setup: s, Now: now, Volumes: map[string]*v1.PersistentVolume{}}
	if err := f.readNamespace(ctx, c); err != nil {
		return nil, err
	}
	if f.From != "" {
		f.Pod.CreationTimestamp = metav1.NewTime(now)
		if manifest.Admit(f.Pod, f.Namespace) {
			f.Unchecked = append(f.Unchecked, "that the admission policy which the Namespace's labels ask for is installed: this assumes so")
		}
	}
	for _, read := range []func(context.Context, *cluster.Cluster) error{f.readNodes, f.readGroup, f.readVolumes} {
		if err := read(ctx, c); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// without notes a check that the user has no permission for, and passes on any other error.
func (f *Facts) without(check string, err error) error {
	if apierrors.IsForbidden(err) {
		f.Unchecked = append(f.Unchecked, check+": "+err.Error())
		return nil
	}
	return err
}

func (f *Facts) readNamespace(ctx context.Context, c *cluster.Cluster) error {
	name := f.Pod.Namespace
	if f.Namespace = f.namespaces[name]; f.Namespace != nil {
		return nil
	}
	f.Namespace = &v1.Namespace{}
	namespace, err := c.Client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		f.Unchecked = append(f.Unchecked, "the Namespace's settings: "+name+" does not exist yet")
		return nil
	} else if err == nil {
		f.Namespace = namespace
	}
	return f.without("the Namespace's settings", cluster.Denied(err, "get namespace "+name))
}

func (f *Facts) readNodes(_ context.Context, c *cluster.Cluster) error {
	if f.Nodes, f.NodesErr = c.Nodes(); f.NodesErr != nil || f.Pod.Spec.NodeName != "" {
		return f.without("everything about nodes", f.NodesErr)
	}
	var err error
	f.Neighbours, err = c.Pods()
	return f.without("the CPU, memory and ports that other pods take", err)
}

func (f *Facts) readGroup(ctx context.Context, c *cluster.Cluster) error {
	policy := f.Setup.ProfileFor(f.Pod.Spec.SchedulerName).Zones
	if policy == nil {
		return nil
	}
	// Explain reports invalid settings.
	rules, _ := policy.Rules(f.Pod, f.Namespace)
	if rules == nil || rules.Group == nil {
		return nil
	}
	lease, err := c.Lease(ctx, groups.ID{Group: *rules.Group, ZoneLabel: policy.Labels[0]})
	if err := f.without("the group's record", err); err != nil {
		return err
	}
	var record *groups.Record
	if lease != nil {
		if record, err = groups.Decode(lease); err != nil {
			f.Unchecked = append(f.Unchecked, err.Error())
		}
	}
	pods, err := c.PodsIn(ctx, f.Pod.Namespace, rules.Group.Key)
	f.Group = cluster.GroupZone(record, cluster.Members(*rules.Group, pods), f.Nodes, policy.Labels, f.Now)
	return f.without("the group's running members", err)
}

func (f *Facts) readVolumes(ctx context.Context, c *cluster.Cluster) error {
	if f.Pod.Spec.NodeName != "" {
		return nil
	}
	for _, volume := range f.Pod.Spec.Volumes {
		var claim string
		switch {
		case volume.PersistentVolumeClaim != nil:
			claim = volume.PersistentVolumeClaim.ClaimName
		case volume.Ephemeral != nil:
			claim = ephemeral.VolumeClaimName(f.Pod, &volume)
		default:
			continue
		}
		if err := f.without(fmt.Sprintf("the volume of claim %q", claim), f.readVolume(ctx, c, claim)); err != nil {
			return err
		}
	}
	return nil
}

func (f *Facts) readVolume(ctx context.Context, c *cluster.Cluster, name string) error {
	claim, err := c.Client.CoreV1().PersistentVolumeClaims(f.Pod.Namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && f.From == "":
		f.MissingClaims = append(f.MissingClaims, name)
		return nil
	case err != nil && !apierrors.IsNotFound(err):
		return cluster.Denied(err, "get persistentvolumeclaims in "+cluster.Scope(f.Pod.Namespace))
	case err != nil || claim.Spec.VolumeName == "":
		f.Unchecked = append(f.Unchecked, fmt.Sprintf("where claim %q can get a volume: it has none yet", name))
		return nil
	}
	volume, err := c.Client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		f.Unchecked = append(f.Unchecked, fmt.Sprintf("the volume of claim %q: %s does not exist", name, claim.Spec.VolumeName))
		return nil
	} else if err == nil {
		f.Volumes[name] = volume
	}
	return cluster.Denied(err, "get persistentvolumes")
}
