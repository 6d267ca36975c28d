package check

import (
	"errors"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// refused is one thing that the scheduler would not accept. setting is "" unless one of the object's own is to blame.
type refused struct {
	setting settings.Name
	cause   string
}

// replicas are the pods of one template. pod is the first, and count is 0 unless they have ordinals.
type replicas struct {
	profile   *config.Profile
	namespace *v1.Namespace
	template  *manifest.Template
	pod       *v1.Pod
	count     int64
}

// ordinalFrom returns that setting, at whichever level it stands.
func (r replicas) ordinalFrom() string {
	if r.profile.Zones == nil {
		return ""
	}
	value, err := r.profile.Zones.Sources(r.pod, r.namespace).Get(settings.OrdinalFrom)
	if err != nil {
		return "" // refusals reports it.
	}
	return value.Text
}

// refusals returns those of the first replica that has any.
func (r replicas) refusals() []refused {
	if found := refusals(r.profile, r.pod, r.namespace, settings.PodLevel); len(found) > 0 {
		return found
	}
	ordinal, found := r.firstOutsideZones()
	if !found {
		return nil
	}
	later, numbered := r.pod.DeepCopy(), r.template.Pod(int64(ordinal))
	later.Name, later.Labels = numbered.Name, numbered.Labels
	if index, found := numbered.Annotations[batchv1.JobCompletionIndexAnnotation]; found {
		metav1.SetMetaDataAnnotation(&later.ObjectMeta, batchv1.JobCompletionIndexAnnotation, index)
	}
	return refusals(r.profile, later, r.namespace, settings.PodLevel)
}

// firstOutsideZones finds the later replica whose zone may contradict the zones setting.
// Asking the scheduler's code about each would parse both lists once for every entry.
func (r replicas) firstOutsideZones() (ordinal uint64, found bool) {
	if r.profile.Zones == nil || r.count < 2 {
		return 0, false
	}
	list := func(name settings.Name) []string {
		value, _ := r.profile.Zones.Sources(r.pod, r.namespace).Get(name)
		return settings.SplitList(value.Text)
	}
	allowed, byOrdinal := sets.New(list(settings.Zones)...), list(settings.ZoneByOrdinal)
	first, _ := zones.Ordinal(r.pod)
	length := uint64(len(byOrdinal))
	for i := uint64(1); i < min(uint64(r.count), length) && allowed.Len() > 0; i++ {
		if !allowed.Has(byOrdinal[(first+i)%length]) {
			return first + i, true
		}
	}
	return 0, false
}

// refusals returns each setting that the scheduler would refuse. It stops at its
// first, so that one is switched off at level and the scheduler's code is asked again.
func refusals(profile *config.Profile, pod *v1.Pod, namespace *v1.Namespace, level settings.Level) (found []refused) {
	annotations := pod.Annotations
	if level == settings.NamespaceLevel {
		annotations = namespace.Annotations
	}
	for {
		err := firstRefusal(profile, pod, namespace)
		if err == nil {
			return found
		}
		invalid, ok := errors.AsType[*settings.Error](err)
		if !ok || invalid.Value.Level != level || annotations[invalid.Value.Name.Key()] == "" {
			return append(found, refused{cause: err.Error()})
		}
		// One that only misses a setting which was switched off here is not at fault.
		if !slices.ContainsFunc(found, func(r refused) bool { return strings.Contains(invalid.Cause, r.setting.Key()) }) {
			found = append(found, refused{invalid.Value.Name, invalid.Cause})
		}
		annotations[invalid.Value.Name.Key()] = ""
	}
}

func firstRefusal(profile *config.Profile, pod *v1.Pod, namespace *v1.Namespace) (err error) {
	if profile.Selection != nil {
		_, err = profile.Selection.Rule(pod, namespace)
	}
	if err == nil && profile.Zones != nil {
		_, err = profile.Zones.Rules(pod, namespace)
	}
	if err == nil && profile.Fields != nil {
		_, err = profile.Fields.Request(pod, namespace, nil)
	}
	return err
}
