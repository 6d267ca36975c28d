package settings

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/lru"
)

// Reader parses several settings and keeps the first error, so that its caller checks only once.
type Reader struct {
	Sources
	Err error
}

// Reader starts with an error if the pod has an unknown setting. One on its Namespace is no error, so that rolling back a release stops nobody's pods.
func (s Sources) Reader() *Reader {
	r := &Reader{Sources: s}
	if unknown := Unknown(s.Pod); len(unknown) > 0 {
		r.Err = Value{Name: unknown[0], Level: PodLevel}.Errorf("%s", UnknownCause(unknown[0]))
	}
	return r
}

// A value of fewer bytes is parsed as fast as it is looked up, so it is not cached.
const shortestCached = 128

// longValues caches what long values parse to, because queueing hints read the settings
// of every waiting pod on each change of a node, while they hold the queue's lock.
var longValues = lru.New(512)

type parsed[T any] struct {
	result T
	err    error
}

// Read looks a setting up and parses it. The result may be shared between pods,
// so a name must always have the same parse, and callers must not change what it returns.
func Read[T any](r *Reader, name Name, parse func(Value) (T, error)) T {
	var p parsed[T]
	switch value, err := r.Get(name); {
	case err != nil:
		p.err = err
	case len(value.Text) < shortestCached:
		p.result, p.err = parse(value)
	default:
		if cached, found := longValues.Get(value); found {
			p = cached.(parsed[T])
		} else {
			p.result, p.err = parse(value)
			longValues.Add(value, p)
		}
	}
	if r.Err == nil {
		r.Err = p.err
	}
	return p.result
}

// ValidateDefaults checks the defaults in a plugin's args. parse is the function with which that plugin reads a
// pod's settings, so a default that passes here cannot fail for a pod later.
func ValidateDefaults(plugin string, defaults map[string]string, path *field.Path, parse func(*Reader) error) field.ErrorList {
	var errs field.ErrorList
	for _, name := range slices.Sorted(maps.Keys(defaults)) {
		refuse := func(cause string) { errs = append(errs, field.Invalid(path.Key(name), name, cause)) }
		switch owner := Name(name).Plugin(); {
		case strings.HasPrefix(name, Prefix):
			refuse("leave out the prefix " + Prefix)
		case owner == "":
			refuse(UnknownCause(Name(name)))
		case Name(name) == ReturnAfter:
			refuse("this setting evicts pods, so it is read only from the pod itself")
		case owner != plugin:
			refuse("this setting belongs in the defaults of " + owner)
		}
	}
	if err := parse(Sources{Defaults: defaults}.Reader()); err != nil {
		cause := err.Error()
		if invalid, ok := errors.AsType[*Error](err); ok {
			path, cause = path.Key(string(invalid.Value.Name)), invalid.Cause
		}
		errs = append(errs, field.Invalid(path, field.OmitValueType{}, cause))
	}
	return errs
}
