package groups

import (
	"errors"
	"strconv"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"
)

const recordNamespace = "system"

var leaseResource = coordinationv1.SchemeGroupVersion.WithResource("leases")

// fault is what becomes of a write.
type fault int

const (
	healthy fault = iota
	refused
	replyLost
)

// leaseServer adds what the fake client lacks and the Store relies on: UIDs, versions and preconditions.
type leaseServer struct {
	tracker clienttesting.ObjectTracker

	mu      sync.Mutex
	version int
	fault   fault
	writes  []string
}

func (l *leaseServer) set(fault fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fault = fault
}

// takeWrites returns the verbs of the writes that were tried since the last call.
func (l *leaseServer) takeWrites() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	writes := l.writes
	l.writes = nil
	return writes
}

func (l *leaseServer) react(action clienttesting.Action) (bool, runtime.Object, error) {
	if verb := action.GetVerb(); verb == "get" || verb == "list" {
		return false, nil, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writes = append(l.writes, action.GetVerb())
	if l.fault == refused {
		return true, nil, errors.New("refused")
	}
	stored, err := l.apply(action)
	if err == nil && l.fault == replyLost {
		return true, nil, errors.New("reply lost")
	}
	return true, stored, err
}

func (l *leaseServer) apply(action clienttesting.Action) (runtime.Object, error) {
	if deletion, is := action.(clienttesting.DeleteActionImpl); is {
		if only := deletion.DeleteOptions.Preconditions; only != nil {
			if err := l.check(deletion.Name, *only.ResourceVersion); err != nil {
				return nil, err
			}
		}
		return nil, l.tracker.Delete(leaseResource, recordNamespace, deletion.Name)
	}
	lease := action.(clienttesting.CreateAction).GetObject().(*coordinationv1.Lease).DeepCopy()
	read := lease.ResourceVersion
	l.version++
	lease.ResourceVersion = strconv.Itoa(l.version)
	if action.GetVerb() == "create" {
		lease.UID = types.UID("lease-" + lease.ResourceVersion)
		return lease, l.tracker.Create(leaseResource, lease, recordNamespace)
	}
	if err := l.check(lease.Name, read); err != nil {
		return nil, err
	}
	return lease, l.tracker.Update(leaseResource, lease, recordNamespace)
}

func (l *leaseServer) check(name, version string) error {
	stored, err := l.tracker.Get(leaseResource, recordNamespace, name)
	if err == nil && stored.(*coordinationv1.Lease).ResourceVersion != version {
		return apierrors.NewConflict(leaseResource.GroupResource(), name, errors.New("changed"))
	}
	return err
}
