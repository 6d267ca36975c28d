package gate

import (
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// unseenWrites holds the pods whose write the cache does not show yet. A pod that is queued
// again in that time would otherwise get the same write twice, for the API server to refuse.
type unseenWrites struct {
	mu sync.Mutex
	// versions has the resource version that each write applied to. Any other version is processed again: a webhook may have kept the gate.
	versions map[types.UID]string
}

func newUnseenWrites() *unseenWrites { return &unseenWrites{versions: map[types.UID]string{}} }

// send notes the pod before it calls write, because the informer may report the change before write returns.
func (u *unseenWrites) send(pod *v1.Pod, write func() error) error {
	u.mu.Lock()
	u.versions[pod.UID] = pod.ResourceVersion
	u.mu.Unlock()
	err := write()
	if err != nil {
		u.forget(pod)
	}
	return err
}

func (u *unseenWrites) has(pod *v1.Pod) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	version, written := u.versions[pod.UID]
	return written && version == pod.ResourceVersion
}

// forget drops the entry only if it is for this version. The cache is ahead of the event handlers, so a later version may have been written to already.
func (u *unseenWrites) forget(pod *v1.Pod) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.versions[pod.UID] == pod.ResourceVersion {
		delete(u.versions, pod.UID)
	}
}

// follow takes the pod informer's events. after is nil for a pod that is gone.
func (u *unseenWrites) follow(before, after *v1.Pod) {
	if before == nil {
		return
	}
	// After a broken watch, a new pod of the same name comes as an update.
	if after == nil || after.UID != before.UID {
		u.mu.Lock()
		defer u.mu.Unlock()
		delete(u.versions, before.UID)
	} else if after.ResourceVersion != before.ResourceVersion {
		u.forget(before)
	}
}
