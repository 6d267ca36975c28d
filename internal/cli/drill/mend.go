package drill

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/kustomize"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
)

// maxProofs bounds the drills that sort out which patches harm other workloads.
const maxProofs = 40

// Mending is what patches can do about a report's findings.
type Mending struct {
	// Patched says what each patch changes. Unmended are the workloads that still fail with all patches applied, and why.
	Patched  []Remark `json:"patched"`
	Unmended []Remark `json:"unmended"`
	// Lacks is, by lost zone, the room that the others lack with all patches applied.
	Lacks map[string]v1.ResourceList `json:"lacks,omitempty"`
	// Component has the patches.
	Component kustomize.Component `json:"-"`
}

// candidate is a workload that fails, with the changes that have helped it so far.
type candidate struct {
	was, is *spec
	changes []string
	// failing are its entries with those changes. fixes are the changes that are left to try.
	failing []*Workload
	fixes   []fix
}

// mender holds a forecast for all workloads, since a patch must not harm one that is not reported.
type mender struct {
	*world
	before risks
	// proved are the patches that hold together, and after is the forecast with them.
	proved []*candidate
	after  *Report
	proofs int
}

func (w *world) mend(ctx context.Context, report *Report) (_ *Mending, err error) {
	w.autoscaled = sets.New[Ref]()
	for _, scaler := range reader.PodAutoscalers.In(w.Cluster) {
		w.autoscaled.Insert(Ref{Namespace: scaler.Namespace, Kind: scaler.Spec.ScaleTargetRef.Kind, Name: scaler.Spec.ScaleTargetRef.Name})
	}
	m := &mender{world: new(*w), after: report}
	if m.Namespace, m.Selector = "", nil; w.Namespace != "" || w.Selector != nil && !w.Selector.Empty() {
		if m.after, err = m.forecast(ctx); err != nil {
			return nil, err
		}
	}
	m.before = m.after.risksIn(report, Degraded)
	failing := slices.SortedFunc(maps.Keys(report.risksIn(report, Degraded).failing), Ref.Compare)
	var candidates []*candidate
	for _, ref := range failing {
		if s := w.specOf(ref); s != nil && w.whyNotTried(s) == "" {
			candidates = append(candidates, &candidate{was: s, is: s, failing: m.before.failing[ref], fixes: w.fixesFor(s)})
		}
	}
	for more := true; more && err == nil; {
		more, err = m.tryNext(ctx, candidates)
	}
	if err == nil {
		err = m.prove(ctx, slices.DeleteFunc(slices.Clone(candidates), func(p *candidate) bool { return len(p.changes) == 0 }))
	}
	if err != nil {
		return nil, err
	}
	return m.describe(failing, candidates)
}

// whyNotTried says why a workload gets no patch whatever its findings, or returns "".
func (w *world) whyNotTried(s *spec) string {
	if owner := metav1.GetControllerOfNoCopy(s.object); owner != nil {
		return "change it through its " + owner.Kind
	} else if slices.ContainsFunc(w.workload(s.Ref).unready, w.runs) { // A rollout would seem to mend those.
		return "get its pods ready first"
	}
	return ""
}

// drill forecasts with the specs rolled out.
func (m *mender) drill(ctx context.Context, specs []*spec) (*Report, error) {
	changed, err := m.rollOut(ctx, m.Copy(ctx), specs)
	if err != nil {
		return nil, err
	}
	return changed.forecast(ctx)
}

// tryNext tries each candidate's next fix, all in one drill, and keeps those that help. It reports whether there was any to try.
func (m *mender) tryNext(ctx context.Context, candidates []*candidate) (bool, error) {
	specs, tried := make([]*spec, len(candidates)), map[*candidate]string{}
	for i, p := range candidates {
		for specs[i] = p.is; len(p.fixes) > 0 && len(p.failing) > 0 && tried[p] == ""; p.fixes = p.fixes[1:] {
			if next, c := copyOf(p.is.object), p.fixes[0]; slices.ContainsFunc(p.failing, func(w *Workload) bool { return findings(w.Findings).has(c.causes...) }) {
				if change := c.apply(next); change != "" {
					specs[i], tried[p] = next, change
				}
			}
		}
	}
	if len(tried) == 0 {
		return false, nil
	}
	report, err := m.drill(ctx, specs)
	if err != nil {
		return false, err
	}
	now := report.risksIn(report, Degraded)
	for i, p := range candidates {
		ref := p.is.Ref
		unplaced := slices.ContainsFunc(report.Unplaced, func(r Remark) bool { return r.Ref == ref })
		if tried[p] != "" && !unplaced && slices.CompareFunc(now.failing[ref], p.failing, compareHarm) < 0 {
			p.is, p.changes, p.failing = specs[i], append(p.changes, tried[p]), now.failing[ref]
		}
	}
	return true, nil
}

// prove adds the patches to those that are proved, if all of them then help, and nothing gets worse. Otherwise it tries each half.
func (m *mender) prove(ctx context.Context, candidates []*candidate) error {
	if m.proofs++; len(candidates) == 0 || m.proofs > maxProofs {
		return nil
	}
	all := slices.Concat(m.proved, candidates)
	var specs []*spec
	for _, p := range all {
		specs = append(specs, p.is)
	}
	report, err := m.drill(ctx, specs)
	if err != nil {
		return err
	}
	now := report.risksIn(report, Degraded)
	harms := slices.ContainsFunc(slices.Collect(maps.Keys(now.failing)), func(ref Ref) bool { return now.worsens(m.before, ref) })
	switch {
	case !harms && len(report.Unplaced) == 0 && !slices.ContainsFunc(specs, func(s *spec) bool { return now.change(m.before, s.Ref) >= 0 }):
		m.proved, m.after = all, report
	case len(candidates) > 1:
		if err = m.prove(ctx, candidates[:len(candidates)/2]); err == nil {
			err = m.prove(ctx, candidates[len(candidates)/2:])
		}
	}
	return err
}

func (m *mender) describe(failing []Ref, candidates []*candidate) (*Mending, error) {
	mending, withheld := &Mending{Patched: []Remark{}, Unmended: []Remark{}, Lacks: map[string]v1.ResourceList{}}, map[Ref]bool{}
	for _, p := range candidates {
		withheld[p.is.Ref] = len(p.changes) > 0
	}
	for _, p := range m.proved {
		ref, change := p.is.Ref, strings.Join(p.changes, "; ")
		from, _ := json.Marshal(p.was.object) // API types can be encoded.
		to, _ := json.Marshal(p.is.object)
		target := kustomize.Target{Ref: ref, APIVersion: "apps/v1", MayLackNamespace: m.workload(Ref{Namespace: metav1.NamespaceDefault, Kind: ref.Kind, Name: ref.Name}) == nil}
		if err := mending.Component.Add(target, change, from, to); err != nil {
			return nil, err
		}
		mending.Patched, withheld[ref] = append(mending.Patched, Remark{ref, change}), false
	}
	left := m.after.risksIn(m.after, Degraded)
	for _, ref := range failing {
		if len(left.failing[ref]) == 0 {
			continue
		}
		why := left.failing[ref][0].headline()
		if s := m.specOf(ref); s != nil && m.whyNotTried(s) != "" {
			why += "; " + m.whyNotTried(s)
		} else if withheld[ref] {
			why += "; a patch would help, but is not proved to leave others their room"
		} else if s != nil && s.size() == 1 && left.failing[ref][0].Verdict == Interrupted && m.whyOneReplica(s) != "" {
			why = "it has one replica, and " + m.whyOneReplica(s)
		}
		mending.Unmended = append(mending.Unmended, Remark{ref, why})
	}
	for _, zone := range m.after.Zones {
		if len(zone.Lacks) > 0 {
			mending.Lacks[zone.Zone] = zone.Lacks
		}
	}
	return mending, nil
}
