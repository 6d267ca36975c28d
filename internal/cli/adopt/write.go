package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
)

const fieldManager = "kubectl-zone"

// attempts is generous, since a controller writes its workload's status all the time during a rollout.
var attempts = wait.Backoff{Steps: 30}

// write sends a workload's patch. If someone has changed it since it was read, it is planned again.
func (a *adopter) write(ctx context.Context, w *Workload, dryRun bool) error {
	err := retry.RetryOnConflict(attempts, func() error {
		conflict := a.patch(ctx, w, dryRun)
		if !apierrors.IsConflict(conflict) {
			return conflict
		}
		switch err := a.getAndPlan(ctx, w); {
		case err == nil && w.Outcome == Planned:
			return conflict
		case err == nil && w.Outcome == Refused:
			return fmt.Errorf("someone has just changed it, and %w it now: %s", reader.ErrRefused, cmp.Or(w.Reasons...))
		default:
			return err
		}
	})
	if err == nil {
		return nil
	}
	w.Outcome, w.Reasons = Failed, []string{err.Error()}
	switch {
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "cannot patch resource"):
		// A missing right is the one refusal in which the API server names the verb.
		return reader.Denied(err, w.action("patch"))
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		w.Outcome = Refused
		return fmt.Errorf("the API server is %w the change to %s", reader.ErrRefused, w)
	}
	return fmt.Errorf("cannot change %s: %w", w, err)
}

// patch sends the difference, on condition that the workload is still as it was read. The template and its record change together.
func (a *adopter) patch(ctx context.Context, w *Workload, dryRun bool) error {
	// The patch gets the resourceVersion by being a difference.
	w.before.SetResourceVersion("")
	from, fromErr := w.before.MarshalJSON()
	to, toErr := w.after.MarshalJSON()
	patch, err := jsonmergepatch.CreateThreeWayJSONMergePatch(from, to, from)
	if err := errors.Join(fromErr, toErr, err); err != nil {
		return err
	}
	options := metav1.PatchOptions{FieldManager: fieldManager}
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	if _, err := a.clientFor(w).Patch(ctx, w.Name, types.MergePatchType, patch, options); err != nil || dryRun {
		return err
	}
	if w.Outcome = Changed; recordText(w.after) == "" {
		// The patch is invalid if a controller's write has just changed the order of the managers.
		if err := retry.OnError(attempts, apierrors.IsInvalid, func() error { return a.disown(ctx, w) }); err != nil {
			w.Notes = append(w.Notes, "A server-side apply of its schedulerName may meet a conflict with "+fieldManager+": "+err.Error())
		}
	}
	return nil
}

// disown gives up the fields that an undo has written, or they would conflict with a later server-side apply.
func (a *adopter) disown(ctx context.Context, w *Workload) error {
	object, err := a.clientFor(w).Get(ctx, w.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if at := slices.IndexFunc(object.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == fieldManager }); at >= 0 {
		patch := fmt.Appendf(nil, `[{"op": "test", "path": "/metadata/managedFields/%d/manager", "value": %q}, {"op": "remove", "path": "/metadata/managedFields/%[1]d"}]`, at, fieldManager)
		_, err = a.clientFor(w).Patch(ctx, w.Name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	}
	return err
}
