package manifest

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// numberingKinds have operators that run their pods as StatefulSets or Indexed Jobs.
var numberingKinds = []string{
	"Elasticsearch.elasticsearch.k8s.elastic.co", "Logstash.logstash.k8s.elastic.co",
	"Alertmanager.monitoring.coreos.com", "Prometheus.monitoring.coreos.com", "ThanosRuler.monitoring.coreos.com",
	"JobSet.jobset.x-k8s.io", "LeaderWorkerSet.leaderworkerset.x-k8s.io",
}

// search finds templates by their shape, in an object whose schema is unknown. read returns nil for a map that does not look like one.
func (o *Object) search(root any, path *field.Path, read func(tree, *field.Path) (*Template, *Invalid)) (templates []*Template, first *Invalid) {
	fallback := cmp.Or(o.SchedulerNames()...)
	// The maps above a template may replace its scheduler, and say that its pods get ordinals.
	var descend func(value any, path *field.Path, scheduler string, numbered bool)
	descend = func(value any, path *field.Path, scheduler string, numbered bool) {
		walk(value, path, func(node tree, path *field.Path) bool {
			switch t, invalid := read(node, path); {
			case t == nil:
				for _, key := range slices.Sorted(maps.Keys(node)) {
					descend(node[key], path.Child(clipName(key)), cmp.Or(sparkScheduler(node, key), scheduler), numbers(node, key, numbered))
				}
			case invalid == nil:
				t.Custom, t.Numbered, t.Spec.SchedulerName = true, numbered, cmp.Or(scheduler, t.Spec.SchedulerName, fallback)
				templates = append(templates, t)
			case invalid.overBudget || holdsSetting(node) || holdsSetting(subtree(node, "metadata")):
				// Only then, as policies hold patterns that merely look like pods.
				first = cmp.Or(first, invalid)
			}
			return false
		})
	}
	descend(root, path, "", slices.Contains(numberingKinds, o.GroupVersionKind().GroupKind().String()))
	return templates, first
}

// sparkScheduler returns the one that Kubeflow's or Apache's Spark operator gives the pods below node[key], or "".
func sparkScheduler(node tree, key string) string {
	role, conf, batch := strings.TrimSuffix(key, "Spec"), subtree(node, "sparkConf"), textAt(node, "batchScheduler")
	if role != "driver" && role != "executor" || conf == nil && batch == "" {
		return ""
	}
	// Spark overwrites a template's scheduler, and Kubeflow's operator then overwrites Spark's.
	return cmp.Or(batch, textAt(node, key, "schedulerName"), textAt(conf, "spark.kubernetes."+role+".scheduler.name"), textAt(conf, "spark.kubernetes.scheduler.name"))
}

// numbers reports whether the pods below node[key] get ordinals. above is the answer for node itself.
func numbers(node tree, key string, above bool) bool {
	if mode := textAt(node, "completionMode"); mode != "" {
		return mode == string(batchv1.IndexedCompletion)
	}
	return above || key == "statefulSet" || textAt(node, "kind") == "StatefulSet"
}

// customTemplate is the shape in a custom resource: a spec with containers, or else annotations that hold a setting.
func (o *Object) customTemplate(node tree, path *field.Path) (*Template, *Invalid) {
	switch {
	case hasContainers(node):
		return o.template(node, path)
	case holdsSetting(node):
		t := &Template{Owner: o, MetadataPath: path}
		return t, t.decodeMetadata(tree{"annotations": node["annotations"], "labels": node["labels"]})
	}
	return nil, nil
}

// placeholder starts a value that a program fills in before it creates the pod.
var placeholder = regexp.MustCompile(`\{\{|\$[{(\w]`)

// embeddedTemplate is the shape in a ConfigMap. It is stricter than a custom resource's, as annotations there may be anything's.
func (o *Object) embeddedTemplate(node tree, path *field.Path) (*Template, *Invalid) {
	kind, spec := textAt(node, "kind"), subtree(node, "spec")
	// Spark, for one, adds the containers itself.
	partial := holdsSetting(subtree(node, "metadata")) && (kind == "Pod" || kind == "" && (path == nil || spec != nil) && spec["template"] == nil)
	if !partial && !hasContainers(node) {
		return nil, nil
	}
	t, invalid := o.template(node, path)
	if invalid != nil && !invalid.overBudget {
		// A placeholder for a number spoils the spec, and the settings are still worth checking.
		t, invalid = o.template(tree{"metadata": node["metadata"], "spec": tree{"schedulerName": textAt(spec, "schedulerName"), "schedulingGates": spec["schedulingGates"]}}, path)
	}
	// Empty values switch settings off, and leave their names to be checked.
	for key, value := range t.Annotations {
		if strings.HasPrefix(key, settings.Prefix) && placeholder.MatchString(value) {
			t.Annotations[key] = ""
		}
	}
	return t, invalid
}

func hasContainers(node tree) bool {
	_, found := subtree(node, "spec")["containers"].([]any)
	return found
}

func holdsSetting(metadata tree) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(subtree(metadata, "annotations"))), func(key string) bool { return strings.HasPrefix(key, settings.Prefix) })
}

// MayMakePods guesses that for a custom resource which has no template: by its kind, or by a number of replicas in its spec.
func (o *Object) MayMakePods() bool {
	kind := o.GroupVersionKind().GroupKind()
	counts := false
	walk(o.Object["spec"], nil, func(node tree, _ *field.Path) bool {
		counts = counts || node["replicas"] != nil || node["instances"] != nil
		return !counts
	})
	return counts && IsCustom(kind.Group) || slices.Contains(numberingKinds, kind.String())
}

// IsCustom reports whether an API group is not one of Kubernetes' own.
func IsCustom(group string) bool {
	return strings.Contains(group, ".") && !strings.HasSuffix(group, ".k8s.io")
}

// SchedulerNames finds those outside the pod specs, where Argo, for one, keeps it.
func (o *Object) SchedulerNames() (names []string) {
	walk(o.Object["spec"], nil, func(node tree, _ *field.Path) bool {
		if name := textAt(node, "schedulerName"); name != "" {
			names = append(names, name)
		}
		return subtree(node, "spec")["containers"] == nil
	})
	return names
}
