// Package homes works out the home of every pod in a cluster by the scheduler's rules, in linear time. A simulation would walk
// the whole cluster for each pod. An object is hidden if the user may not read it, or a dump lacks it.
package homes

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/kube/storage"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
)

// Survey holds the objects that were read from a cluster, and caches the answers derived from them.
type Survey struct {
	Setup *setup.Setup
	Now   time.Time
	// Nodes is empty if the nodes are hidden. Pods has the unfinished pods, sorted by namespace and name.
	Nodes []*v1.Node
	Pods  []*v1.Pod
	// Copy holds everything that was read, except nodes and group records.
	Copy *cluster.Copy
	// Notes say what is hidden from the user, and so not taken into account.
	Notes []string

	closings   cluster.Closings
	nodes      map[string]*v1.Node
	namespaces map[string]*v1.Namespace
	records    map[groups.ID]*groups.Record
	// storage is nil if volumes are hidden, or no pod has a claim.
	storage *storage.Reader

	services    map[string]zones.Service
	members     map[zones.Group][]*v1.Pod
	indexed     map[zones.Group]bool
	podsIn      map[string][]*v1.Pod
	places      map[groups.ID]groups.Answer
	volumeZones map[string][]string
}

// Read surveys the pods of a namespace, or of all for "". It fails if the pods are hidden.
func Read(ctx context.Context, c *cluster.Cluster, config *setup.Setup, namespace string, closings cluster.Closings, now time.Time) (*Survey, error) {
	objects := cluster.NewCopy(c.Client)
	objects.KeepsAnnotations = true
	return ReadInto(ctx, objects, c, config, namespace, closings, now)
}

// ReadInto is like Read, but reuses the objects that a copy already has. The copy must keep the pods' annotations.
func ReadInto(ctx context.Context, objects *cluster.Copy, c *cluster.Cluster, config *setup.Setup, namespace string, closings cluster.Closings, now time.Time) (*Survey, error) {
	s := &Survey{
		Setup: config, Now: now, Copy: objects, closings: closings,
		nodes: map[string]*v1.Node{}, namespaces: map[string]*v1.Namespace{}, records: map[groups.ID]*groups.Record{},
		services: map[string]zones.Service{}, members: map[zones.Group][]*v1.Pod{}, indexed: map[zones.Group]bool{},
		podsIn: map[string][]*v1.Pod{}, places: map[groups.ID]groups.Answer{}, volumeZones: map[string][]string{},
	}
	if err := cluster.Pods.List(ctx, s.Copy, namespace); err != nil {
		return nil, err
	}
	s.Pods = cluster.Pods.In(s.Copy)
	for _, pod := range s.Pods {
		s.podsIn[pod.Namespace] = append(s.podsIn[pod.Namespace], pod)
	}
	for _, part := range []struct {
		what string
		read func(context.Context, *cluster.Cluster, string) error
	}{
		{"Nodes", s.readNodes}, {"The settings of Namespaces", s.readNamespaces}, {"Group records", s.readRecords}, {"Volumes", s.readVolumes},
		{"The zones that StorageClasses allow", s.readClasses},
	} {
		if err := part.read(ctx, c, namespace); cluster.Hidden(err) {
			s.Notes = append(s.Notes, part.what+" are not taken into account: "+err.Error()+".")
		} else if err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *Survey) readNodes(_ context.Context, c *cluster.Cluster, _ string) (err error) {
	s.Nodes, err = c.Nodes()
	for _, node := range s.Nodes {
		s.nodes[node.Name] = node
	}
	return err
}

func (s *Survey) readNamespaces(ctx context.Context, _ *cluster.Cluster, namespace string) (err error) {
	if namespace == "" {
		err = cluster.Namespaces.List(ctx, s.Copy, "")
	} else {
		_, err = cluster.Namespaces.Get(ctx, s.Copy, "", namespace)
	}
	for _, found := range cluster.Namespaces.In(s.Copy) {
		s.namespaces[found.Name] = found
	}
	return err
}

func (s *Survey) readRecords(ctx context.Context, c *cluster.Cluster, namespace string) error {
	leases, err := c.Leases(ctx, namespace)
	for _, lease := range leases {
		// The scheduler ignores an unreadable record too.
		if record, err := groups.Decode(lease); err == nil && !record.Expired(s.Now) {
			s.records[record.ID()] = record
		}
	}
	return err
}

func (s *Survey) readVolumes(ctx context.Context, _ *cluster.Cluster, namespace string) error {
	if !slices.ContainsFunc(s.Pods, func(pod *v1.Pod) bool { return len(claimsOf(pod)) > 0 }) {
		return nil
	}
	if err := cluster.VolumeClaims.List(ctx, s.Copy, namespace); err != nil {
		return err
	}
	if err := cluster.Volumes.List(ctx, s.Copy, ""); err != nil {
		return err
	}
	// The StorageClasses may not be read yet. Here they would only tell whether a volume is undecided, which only the gate asks.
	s.storage = new(s.Copy.Storage())
	return nil
}

// readClasses reads the StorageClasses, because an even spread leaves out the zones where the pod's class cannot provision a volume.
func (s *Survey) readClasses(ctx context.Context, _ *cluster.Cluster, _ string) error {
	if s.storage == nil {
		return nil
	}
	return cluster.StorageClasses.List(ctx, s.Copy, "")
}

// Node returns the named node, or nil if it is gone or hidden.
func (s *Survey) Node(name string) *v1.Node { return s.nodes[name] }

// ZoneOf returns the zone of the pod's node, or "" if it has no node or the node has no zone.
func (s *Survey) ZoneOf(pod *v1.Pod, labels zones.Labels) string {
	if node := s.nodes[pod.Spec.NodeName]; node != nil {
		return labels.Of(node)
	}
	return ""
}

// Service returns which zones are down or closed, for the given zone labels.
func (s *Survey) Service(labels zones.Labels) zones.Service {
	return memoize(s.services, labels.String(), func() zones.Service { return s.closings.Assess(s.Nodes, labels, s.Now).Service })
}

func memoize[K comparable, V any](cache map[K]V, key K, find func() V) V {
	found, known := cache[key]
	if !known {
		found = find()
		cache[key] = found
	}
	return found
}
