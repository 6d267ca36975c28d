package gangs

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/podgroups"
)

// vacate takes a bound member whose room is about to come free. If that leaves its gang partial, the room is reserved until
// the PodGroup's time-out: a StatefulSet creates the replacement only afterwards, and by then any pod that waits would have the room.
func (m *machine) vacate(name podgroups.Name, pod *v1.Pod) {
	m.forget(pod.UID)
	g := m.gangs[name]
	if g == nil || metav1.GetControllerOfNoCopy(pod) == nil || slices.ContainsFunc(pod.Status.Conditions, isPreempted) {
		return
	}
	g.vacancies, g.vacantUntil = append(g.vacancies, pod), m.clock.Now().Add(g.spec.Timeout)
	m.reservations.Reserve(pod, pod.Spec.NodeName)
	m.settle(g)
}

func isPreempted(condition v1.PodCondition) bool {
	return condition.Type == v1.DisruptionTarget && condition.Status == v1.ConditionTrue && condition.Reason == v1.PodReasonPreemptionByScheduler
}

// fillVacancy ends one vacancy on a node that a plan has given to a member.
func (m *machine) fillVacancy(g *gang, node string) {
	if i := slices.IndexFunc(g.vacancies, func(pod *v1.Pod) bool { return pod.Spec.NodeName == node }); i >= 0 {
		filled := g.vacancies[i]
		m.dropVacancies(g, func(pod *v1.Pod) bool { return pod == filled })
	}
}

func (m *machine) dropVacancies(g *gang, which func(*v1.Pod) bool) {
	g.vacancies = slices.DeleteFunc(g.vacancies, func(pod *v1.Pod) bool {
		if !which(pod) {
			return false
		}
		m.reservations.Drop(pod.UID)
		m.effects.freed = append(m.effects.freed, pod)
		return true
	})
	if len(g.vacancies) == 0 {
		g.vacantUntil = time.Time{}
	}
}
