// Package cycle names what the plugins and the search leave for each other in one pod's
// cycle state, so that none has to import another. Each value is written once, by the one that its comment names.
package cycle

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/clock"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/scope"
)

// The keys.
const (
	// Simulated is written by the simulator before anything else, and holds its clock.
	// A plugin that finds it must leave no trace: no wake-up, no write, no change to what pods share.
	Simulated Key[clock.PassiveClock] = "zone-scheduler.io/simulated"
	// Revision is written by the simulator, beside Simulated.
	Revision Key[Changes] = "zone-scheduler.io/revision"
	// Confined is written by the simulator, or with the route of a member whose gang has given it a seat.
	Confined Key[Limits] = "zone-scheduler.io/confined"
	// Relaxed is written by the search, and is true while it tries the route's last resort.
	Relaxed Key[bool] = "zone-scheduler.io/last-resort"
	// Selector is written by NodeSelector's PreFilter, for a pod that has requirements.
	Selector Key[NodeRule] = "zone-scheduler.io/selector"
	// Values is written by ZoneAnnotate's PreFilter.
	Values Key[ValueRule] = "zone-scheduler.io/values"
	// FellBackFrom is written by ZonePlacement's Reserve. It is the zone of the pod's group, if the node is in another.
	FellBackFrom Key[string] = "zone-scheduler.io/fell-back-from"
	// Cost is written by ZonePlacement's Reserve. It is the annotations of the pod's deletion cost.
	Cost Key[map[string]string] = "zone-scheduler.io/cost"
	// Annotates is written by ZoneAnnotate's Reserve, which will put FellBackFrom and Cost on the Binding.
	Annotates Key[bool] = "zone-scheduler.io/annotates"
)

// Changes tells the states of simulations apart.
type Changes struct {
	// Base is new for each simulation and with each removal. Added counts the pods that were added.
	Base  *byte
	Added int
}

// Limits narrow one search for a gang's member. The zero value narrows nothing.
type Limits struct {
	Within []scope.Match
	// InOrder, unless it is nil, are the only nodes to try. The first that fits is taken, whatever the route and the scores prefer.
	InOrder []string
	// Terse spares a failure the reason of each node.
	Terse bool
	// Siblings are the pods whose nominations do not count, because the plan has allowed for them.
	Siblings sets.Set[types.UID]
}

// NodeRule is a pod's requirements of node labels.
type NodeRule interface {
	Admits(node *v1.Node) bool
	// Reject says why a node is not admitted, or returns "".
	Reject(node *v1.Node) string
	// Key is equal for two rules only if they refuse the same nodes, in the same words.
	Key() string
}

// ValueRule is a pod's need of a node's values.
type ValueRule interface {
	// Key is as NodeRule's, unless the rule is Fragile: it then holds for this very pod only.
	Key() string
	Fragile() bool
}

// Key names a value of type T in a cycle's state.
type Key[T any] fwk.StateKey

type entry[T any] struct{ value T }

// Clone shares the value, since it never changes.
func (e entry[T]) Clone() fwk.StateData { return e }

// Write stores the value.
func (k Key[T]) Write(state fwk.CycleState, value T) { state.Write(fwk.StateKey(k), entry[T]{value}) }

// Read returns the zero value if none is stored.
func (k Key[T]) Read(state fwk.CycleState) (value T, found bool) {
	data, _ := state.Read(fwk.StateKey(k)) // The only error is "not found".
	stored, found := data.(entry[T])
	return stored.value, found
}

// OwnShape identifies what this project's filters ask of a node, apart from the scope. fragile is ValueRule's.
func OwnShape(state fwk.CycleState) (shape string, fragile bool) {
	if rule, found := Selector.Read(state); found {
		shape = rule.Key()
	}
	if rule, found := Values.Read(state); found {
		shape, fragile = shape+"\n"+rule.Key(), rule.Fragile()
	}
	return shape, fragile
}
