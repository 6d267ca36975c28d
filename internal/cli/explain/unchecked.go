package explain

import (
	"slices"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
)

// listUnchecked completes the list of skipped checks with those that a simulation cannot make.
func (e *explainer) listUnchecked() {
	if slices.ContainsFunc(e.out.Values, func(v Value) bool { return v.As == fields.Label }) {
		const check = "whether a copied label suits the selector of the pod's controller"
		if e.sees(check, e.controllerHidden) && e.controlled {
			e.Unchecked = append(e.Unchecked, check)
		}
	}
	if len(e.Setup.Scheduler.Extenders) > 0 {
		e.Unchecked = append(e.Unchecked, "the config's extenders, which are never called")
	}
	e.out.NotChecked = e.Unchecked
}
