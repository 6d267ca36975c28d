package gangs

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// vacancy is the room of a bound member that has gone. It is reserved for the replacement.
type vacancy struct {
	pod   *v1.Pod
	until time.Time
}

// vacate takes a bound member whose room is about to come free. If that leaves its gang partial, the room is reserved until
// the PodGroup's time-out: a StatefulSet creates the replacement only afterwards, and by then any pod that waits would have the room.
func (m *machine) vacate(name podgroups.Name, pod *v1.Pod) {
	m.forget(pod.UID)
	g := m.gangs[name]
	if g == nil || metav1.GetControllerOfNoCopy(pod) == nil || upstream.IsPreempted(pod) {
		return
	}
	g.vacancies = append(g.vacancies, vacancy{pod, m.clock.Now().Add(g.spec.Timeout)})
	g.throttledUntil, g.inVain = time.Time{}, charge{}
	m.reservations.Reserve(pod, pod.Spec.NodeName)
	m.settle(g)
}

// vacantUntil returns when the oldest vacancy ends, or zero.
func (g *gang) vacantUntil() time.Time {
	if len(g.vacancies) == 0 {
		return time.Time{}
	}
	return g.vacancies[0].until
}

// trimVacancies ends the oldest ones that are past their time, or more than the gang lacks.
func (m *machine) trimVacancies(g *gang) {
	for len(g.vacancies) > 0 && (g.placed() == 0 || len(g.vacancies) > g.lacking() || !m.clock.Now().Before(g.vacantUntil())) {
		m.dropVacancy(g, 0)
	}
}

// fillVacancy ends one vacancy on a node that a plan has given to a member.
func (m *machine) fillVacancy(g *gang, node string) {
	if i := slices.IndexFunc(g.vacancies, func(v vacancy) bool { return v.pod.Spec.NodeName == node }); i >= 0 {
		m.dropVacancy(g, i)
	}
}

func (m *machine) dropVacancy(g *gang, i int) {
	m.reservations.Drop(g.vacancies[i].pod.UID)
	m.effects.freed = append(m.effects.freed, g.vacancies[i].pod)
	g.vacancies = slices.Delete(g.vacancies, i, i+1)
}
