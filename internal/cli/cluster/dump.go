package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	appsv1 "k8s.io/kubernetes/pkg/apis/apps/v1"
	batchv1 "k8s.io/kubernetes/pkg/apis/batch/v1"
	corev1 "k8s.io/kubernetes/pkg/apis/core/v1"
	storagev1 "k8s.io/kubernetes/pkg/apis/storage/v1"
	"sigs.k8s.io/scheduler-plugins/apis/scheduling/v1alpha1"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
	"github.com/zone-scheduler/zone-scheduler/internal/text/textfile"
)

// Dump is a client that answers from the output of kubectl get, and sends no request.
type Dump struct {
	*fake.Clientset
	// objects are by resource. One of which the dump has no object has no entry.
	objects map[string]map[cache.ObjectName]Object
	// otherVersions has the apiVersion of each resource that was dumped in a version that we do not read.
	otherVersions map[string]string
}

// DumpOptions say how to read a dump.
type DumpOptions struct {
	// WholePods are NAME or pod/NAME. Of all other objects, only what scheduling reads is kept.
	WholePods []string
	Progress  Progress
}

// ReadDump reads files, directories, and stdin for "-", of any size. Of two copies of an object the later wins, since files may overlap.
func ReadDump(ctx context.Context, names []string, stdin io.Reader, options DumpOptions) (*Dump, error) {
	r, err := newDumpReader(options)
	if err != nil {
		return nil, err
	}
	stream := textfile.Stream[dumped]{Budget: &r.budget, MaxBytes: manifest.MaxFileBytes, Decode: r.decode, Keep: func(found dumped) error {
		r.keep(found)
		return ctx.Err()
	}}
	if err := manifest.EachFile(names, stdin, func(_ string, content io.Reader) error { return stream.Read(content) }); err != nil {
		return nil, err
	}
	if len(r.dump.objects) == 0 {
		return nil, errors.New("the dump holds no Kubernetes object that scheduling reads; make one with kubectl get nodes,pods,... -A -o yaml")
	}
	r.dump.tellPodsApart()
	r.dump.serve(r.kinds)
	return r.dump, nil
}

type dumpReader struct {
	dump    *Dump
	counter counter
	// What follows is shared by the goroutines that decode.
	kinds     map[schema.GroupKind]dumpedKind
	defaults  *runtime.Scheme
	wholePods sets.Set[string]
	slimmer   slimmer
	budget    textfile.Budget
}

// dumpedKind is a kind that is kept from a dump.
type dumpedKind struct {
	resource, version string
	namespaced        bool
	empty             func() Object
}

// dumped is one decoded value. It has no resource if it plays no part in scheduling, and no object if its version is not ours.
type dumped struct {
	resource, apiVersion string
	object               Object
}

func newDumpReader(options DumpOptions) (*dumpReader, error) {
	r := &dumpReader{
		dump:    &Dump{Clientset: fake.NewSimpleClientset(), objects: map[string]map[cache.ObjectName]Object{}, otherVersions: map[string]string{}},
		counter: counter{progress: options.Progress}, defaults: runtime.NewScheme(), wholePods: sets.New[string](), slimmer: newSlimmer(),
		kinds: map[schema.GroupKind]dumpedKind{
			v1alpha1.SchemeGroupVersion.WithKind("PodGroup").GroupKind(): {PodGroupsResource, v1alpha1.SchemeGroupVersion.Version, true, func() Object { return &v1alpha1.PodGroup{} }},
		},
	}
	for _, name := range options.WholePods {
		r.wholePods.Insert(path.Base(name))
	}
	for _, kind := range slices.Concat(pluginKinds, creationKinds, []anyKind{configMaps}) {
		names, _, err := scheme.Scheme.ObjectKinds(kind.empty())
		if err != nil {
			return nil, err
		}
		r.kinds[names[0].GroupKind()] = dumpedKind{kind.Resource(), names[0].Version, kind.isNamespaced(), kind.empty}
	}
	defaults := runtime.NewSchemeBuilder(corev1.RegisterDefaults, appsv1.RegisterDefaults, batchv1.RegisterDefaults, storagev1.RegisterDefaults)
	return r, defaults.AddToScheme(r.defaults)
}

func (r *dumpReader) decode(value []byte) (found dumped, err error) {
	var kind dumpedKind
	var name schema.GroupVersionKind
	decoded, err := manifest.DecodeDumped(value, &r.budget, func(written schema.GroupVersionKind) runtime.Object {
		if name, kind = written, r.kinds[written.GroupKind()]; kind.empty == nil || kind.version != written.Version {
			return nil
		}
		return kind.empty()
	})
	if err == nil && name.Version == "" {
		err = fmt.Errorf("%s: apiVersion: it has none; a dump is the output of kubectl get", message.Quote(name.Kind))
	}
	if err == nil && kind.empty == nil {
		err = r.checkSpelling(name.GroupKind())
	}
	found = dumped{resource: kind.resource, apiVersion: name.GroupVersion().String()}
	if err != nil || decoded == nil {
		return found, err
	}
	object := decoded.(Object)
	if object.GetName() == "" {
		return found, fmt.Errorf("%s: metadata.name: it has none; a dump is the output of kubectl get", name.Kind)
	}
	if configMap, ok := object.(*v1.ConfigMap); ok && configMap.Data[setup.ConfigMapKey] == "" {
		return dumped{}, nil
	}
	// An API server has done all this, but not to a dump that was written or edited by hand.
	if kind.namespaced {
		object.SetNamespace(cmp.Or(object.GetNamespace(), metav1.NamespaceDefault))
	} else {
		object.SetNamespace("")
	}
	if object.GetUID() == "" {
		object.SetUID(uuid.NewUUID())
	}
	r.defaults.Default(object)
	if kind.resource != Pods.resource || !r.wholePods.Has(object.GetName()) {
		r.slimmer.slim(object)
	}
	found.object = object
	return found, nil
}

// checkSpelling keeps an object that was edited by hand from being skipped as one of a kind that plays no part.
func (r *dumpReader) checkSpelling(written schema.GroupKind) error {
	letters := strings.TrimFunc(norm.NFKC.String(written.Kind), func(c rune) bool { return !unicode.IsLetter(c) })
	for known := range r.kinds {
		if known.Group == written.Group && strings.EqualFold(known.Kind, letters) {
			return fmt.Errorf("kind: there is no %s; did you mean %s?", message.Quote(written.Kind), known.Kind)
		}
	}
	return nil
}

func (r *dumpReader) keep(found dumped) {
	r.counter.count()
	switch objects := r.dump.objects; {
	case found.resource == "":
	case found.object == nil:
		r.dump.otherVersions[found.resource] = found.apiVersion
	default:
		if objects[found.resource] == nil {
			objects[found.resource] = map[cache.ObjectName]Object{}
		}
		objects[found.resource][cache.MetaObjectToName(found.object)] = found.object
	}
}

// tellPodsApart gives a pod that was copied by hand a UID of its own, since the scheduler goes by that.
func (d *Dump) tellPodsApart() {
	seen := sets.New[types.UID]()
	for _, pod := range d.objects[Pods.resource] {
		if seen.Has(pod.GetUID()) {
			pod.SetUID(uuid.NewUUID())
		}
		seen.Insert(pod.GetUID())
	}
}
