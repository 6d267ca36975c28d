package explain

import (
	"context"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/simulate"
	"github.com/zone-scheduler/zone-scheduler/internal/state/groups"
)

// world holds what has been read from the cluster. All subjects of one command share it.
type world struct {
	Setup *setup.Setup
	Now   time.Time
	Nodes []*v1.Node
	// NodesErr is set if the nodes could not be listed.
	NodesErr error

	cluster         *cluster.Cluster
	copy            *cluster.Copy
	recordNamespace string
	closings        func() (cluster.Closings, error)
	readLeader      func() (leader, error)
	// standIns names the Namespaces that could not be read and were made up, because the plugins refuse a pod without one.
	standIns map[string]bool
	// simulator and pods are built from the copy after all reads, and only if a subject needs them.
	simulator *simulate.Simulator
	pods      []*v1.Pod
	// replicasMade and replicaBytes count the gang members made from templates, against maxReplicas and maxReplicaBytes.
	replicasMade, replicaBytes int64
}

func newWorld(ctx context.Context, c *cluster.Cluster, s *setup.Setup, now time.Time) *world {
	w := &world{
		Setup: s, Now: now, cluster: c, copy: cluster.NewCopy(c.Client), recordNamespace: c.RecordNamespace, standIns: map[string]bool{},
		closings: sync.OnceValues(func() (cluster.Closings, error) { return c.Closings(ctx) }),
	}
	w.readLeader = sync.OnceValues(func() (leader, error) { return readLeader(ctx, w) })
	return w
}

// facts holds what has been read for one subject.
type facts struct {
	*world
	Subject
	Namespace *v1.Namespace
	// Volumes are the pod's bound volumes, by claim.
	Volumes       map[string]*v1.PersistentVolume
	MissingClaims []string

	// simulated is the pod without the fields that cannot be checked. With them, the plugins would wrongly refuse it.
	simulated *v1.Pod
	// These are the errors of reads that matter only to some outcomes, and are reported only with those.
	podsHidden, priorityHidden, budgetsHidden, controllerHidden error
	// workloadSeen is set if the pod has a share, and the other pods of its workload were read.
	workloadSeen bool
	// gang is nil unless the pod belongs to a PodGroup and has no node.
	gang *gang
	// failure is the first error that is not about hidden objects. It fails the command.
	failure error
}

// gather reads the objects that the subject depends on into the copy. Checks that need hidden objects are listed as not checked.
func (w *world) gather(ctx context.Context, subject Subject) (*facts, error) {
	f := &facts{world: w, Subject: subject, Volumes: map[string]*v1.PersistentVolume{}}
	f.Unchecked = slices.Clone(f.Unchecked)
	f.readNamespace(ctx)
	if f.From != "" {
		f.admit()
		f.assumeOrdinal()
	}
	f.simulated = f.Pod.DeepCopy()
	steps := []func(context.Context){f.readClosings, f.readGroup, f.readVolumes, f.readWorkload}
	if f.readNodes(ctx) && f.Pod.Spec.NodeName == "" {
		steps = []func(context.Context){f.readClosings, f.readPods, f.readGroup, f.readPriority, f.readControllers, f.readVolumes, f.readWorkload, f.readDevices}
	}
	for _, read := range steps {
		if f.failure == nil {
			read(ctx)
		}
	}
	return f, f.failure
}

// hidden returns err. Any error other than one about hidden objects also becomes f.failure.
func (f *facts) hidden(err error) error {
	if f.failure == nil && !cluster.Hidden(err) {
		f.failure = err
	}
	return err
}

// sees reports whether all the reads for a check succeeded. If not, it lists the check as not checked.
func (f *facts) sees(check string, reads ...error) bool {
	var first error
	for _, err := range reads {
		if f.hidden(err) != nil && first == nil {
			first = err
			f.skip(check, err.Error())
		}
	}
	return first == nil
}

func (f *facts) skip(check, why string) { f.Unchecked = append(f.Unchecked, check+": "+why) }

// absent describes an object that was not found. It says "yet" because the user's manifests may still create it.
func absent(name string) string { return name + " does not exist yet" }

func (f *facts) readNamespace(ctx context.Context) {
	const check = "the Namespace's settings"
	name := f.Pod.Namespace
	if f.Namespace = f.namespaces[name]; f.Namespace == nil {
		_ = f.hidden(cluster.Namespaces.List(ctx, f.copy, "")) // If the list is forbidden, the Get below may still work.
		namespace, err := cluster.Namespaces.Get(ctx, f.copy, "", name)
		if f.sees(check, err) && (namespace == nil || f.standIns[name]) {
			f.skip(check, absent(name))
		}
		if f.Namespace = namespace; namespace != nil {
			return
		}
		f.Namespace, f.standIns[name] = &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, true
	}
	metav1.SetMetaDataLabel(&f.Namespace.ObjectMeta, v1.LabelMetadataName, name)
	cluster.Namespaces.Put(f.copy, f.Namespace)
}

func (f *facts) readNodes(ctx context.Context) bool {
	if f.NodesErr = cluster.Nodes.List(ctx, f.copy, ""); f.Nodes == nil {
		f.Nodes = cluster.Nodes.In(f.copy)
	}
	return f.sees("everything about nodes", f.NodesErr)
}

func (f *facts) readGroup(ctx context.Context) {
	policy := f.Setup.ProfileFor(f.Pod.Spec.SchedulerName).Zones
	if policy == nil {
		return
	}
	rules, _ := policy.Rules(f.Pod, f.Namespace) // decide reports invalid settings.
	if rules == nil || rules.Group == nil {
		return
	}
	lease, err := cluster.Leases.Get(ctx, f.copy, f.recordNamespace, groups.ID{Group: *rules.Group, ZoneLabel: policy.Labels[0]}.LeaseName())
	if f.sees("the group's record", err) && lease != nil {
		if _, err = groups.Decode(lease); err != nil {
			f.Unchecked = append(f.Unchecked, err.Error())
		}
	}
	f.sees("the group's running members", cluster.Pods.List(ctx, f.copy, f.Pod.Namespace))
	claims := false
	for _, other := range cluster.Pods.In(f.copy) {
		if value, member := groups.MemberOf(other, rules.Group.Key); member && value == rules.Group.Value && other.Namespace == f.Pod.Namespace && other.UID != f.Pod.UID {
			if claims = claims || cluster.HasClaim(other); other.Spec.NodeName == "" {
				cluster.Pods.Put(f.copy, other) // A waiting member limits the zones that the group may choose, and Copy.Objects would leave it out.
			}
		}
	}
	if claims {
		f.sees("whether another member's volume decides the zone of the group", cluster.VolumeClaims.List(ctx, f.copy, f.Pod.Namespace), cluster.Volumes.List(ctx, f.copy, ""))
	}
}

// assumeOrdinal gives a pod from a custom resource's template an ordinal, in the place that its ordinal-from setting names.
func (f *facts) assumeOrdinal() {
	if policy := f.Setup.ProfileFor(f.Pod.Spec.SchedulerName).Zones; policy != nil && f.custom {
		if from, err := policy.Sources(f.Pod, f.Namespace).Get(settings.OrdinalFrom); err == nil {
			manifest.AssumeOrdinal(f.Pod, from.Text, f.ordinal)
		}
	}
}

// replaces reports whether the subject comes from a file and has other's name. It can then be created only after other is gone.
func (f *facts) replaces(other *v1.Pod) bool {
	return f.fixedName && other.Name == f.Pod.Name && other.Namespace == f.Pod.Namespace
}
