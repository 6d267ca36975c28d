// Package cycle holds what the plugins and the scheduler around them tell each
// other during one pod's cycle, so that none has to import another.
package cycle

import (
	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

const notesKey fwk.StateKey = "zone-scheduler.io/notes"

// Notes are written during the scheduling cycle, one step at a time, and only read afterwards.
type Notes struct {
	// Narrowed is set by a plugin that handed over a subset of the nodes.
	Narrowed bool
	// Exhaustive forbids that, so that every node is refused with its own reason.
	Exhaustive bool
	// Hinted is set where one node will be tried first, so narrowing would be wasted.
	Hinted bool
	// ZoneScope identifies the zones that this attempt may use.
	ZoneScope string
	// FellBackFrom is the zone of the pod's group, if the chosen node is in another.
	FellBackFrom string
	// Annotated is set if ZoneAnnotate will put that on the Binding.
	Annotated bool
}

// Clone implements fwk.StateData.
func (n *Notes) Clone() fwk.StateData { return n }

// NotesOf returns the cycle's notes.
func NotesOf(state fwk.CycleState) *Notes {
	notes, found := Read[*Notes](state, notesKey)
	if !found {
		notes = &Notes{}
		state.Write(notesKey, notes)
	}
	return notes
}

// Narrow calls narrow unless this attempt is exhaustive or hinted, and notes the outcome.
func (n *Notes) Narrow(narrow func() *fwk.PreFilterResult) *fwk.PreFilterResult {
	if n.Exhaustive || n.Hinted {
		return nil
	}
	result := narrow()
	n.Narrowed = n.Narrowed || result != nil
	return result
}

// Read returns what a plugin stored under key.
func Read[T fwk.StateData](state fwk.CycleState, key fwk.StateKey) (T, bool) {
	data, _ := state.Read(key) // The only error is "not found".
	value, ok := data.(T)
	return value, ok
}

// Refuse keeps a pod Pending for a cause that preemption cannot cure.
func Refuse(cause error) *fwk.Status {
	return fwk.NewStatus(fwk.UnschedulableAndUnresolvable).WithError(cause)
}

// RefuseNode is a Filter's result for reason, where "" admits the node.
func RefuseNode(reason string) *fwk.Status {
	if reason == "" {
		return nil
	}
	// The framework writes to a Status, so nodes cannot share one.
	return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reason)
}

// Resizing reports whether the pod has its node already, and is in the queue
// only to make room for an in-place resize. Settings do not apply to it.
func Resizing(pod *v1.Pod) bool { return pod.Spec.NodeName != "" }

// BoundByExtender reports whether an extender, and no Bind plugin, will bind the pod.
func BoundByExtender(handle fwk.Handle, pod *v1.Pod) bool {
	for _, extender := range handle.Extenders() {
		if extender.IsBinder() && extender.IsInterested(pod) {
			return true
		}
	}
	return false
}

// PreBindOnlyForExtender is the PreBindPreFlight of a plugin that does its
// writing at Bind. Success would cost every pod a status patch.
func PreBindOnlyForExtender(handle fwk.Handle, pod *v1.Pod) *fwk.Status {
	if BoundByExtender(handle, pod) {
		return nil
	}
	return fwk.NewStatus(fwk.Skip)
}
