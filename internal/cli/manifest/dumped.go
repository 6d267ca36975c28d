package manifest

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	kjson "sigs.k8s.io/json"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/output"
	"github.com/zone-scheduler/zone-scheduler/internal/text/textfile"
)

const (
	// Real objects have a map for every 30 bytes or so.
	minBytesPerMap = 10
	maxErrorBytes  = 1000
)

// DecodeDumped reads one value of a dump into the object that empty returns for its kind. If that is nil, so is the result.
// It may be called by several goroutines at once.
func DecodeDumped(value []byte, budget *textfile.Budget, empty func(schema.GroupVersionKind) runtime.Object) (runtime.Object, error) {
	header := headerOf(value)
	typed := empty(header.GroupVersionKind())
	if header.Kind != "" && typed == nil {
		return nil, nil
	}
	if header.Kind != "" && isOrdinary(value) {
		if repeats, err := kjson.UnmarshalStrict(value, typed, kjson.DisallowDuplicateFields); err == nil && len(repeats) == 0 {
			return typed, nil
		}
	}
	// This way takes ten times as long. It refuses what is costly, and names the field that is wrong.
	object := &Object{budget: budget}
	if _, err := budget.Embedded(value); err != nil {
		return nil, err
	} else if err := object.parse(value); err != nil || typed == nil {
		return nil, err
	}
	invalid := cmp.Or(object.checkCost(subtree(object.Object, "spec"), field.NewPath("spec")), checkQuantities(object.Object, nil, false))
	if invalid == nil {
		invalid = decode(object.Object, nil, &typed)
	}
	if invalid != nil {
		return nil, fmt.Errorf("%s: %s", object, output.Shorten(invalid.Error(), maxErrorBytes))
	}
	return typed, nil
}

// printedHeader is how most objects start, whose keys kubectl sorts.
var printedHeader = regexp.MustCompile(`^\{\s*"apiVersion":\s*"([\w./-]+)",\s*"kind":\s*"(\w+)"`)

func headerOf(value []byte) (header metav1.TypeMeta) {
	if found := printedHeader.FindSubmatch(value[:min(len(value), 200)]); found != nil {
		return metav1.TypeMeta{APIVersion: string(found[1]), Kind: string(found[2])}
	}
	_ = kjson.UnmarshalCaseSensitivePreserveInts(value, &header) // What is no object has no kind.
	return header
}

// isOrdinary reports whether a value surely takes no more to decode than its size suggests.
func isOrdinary(value []byte) bool {
	// Between quotes there is a string, or a colon and perhaps a number.
	for part := range bytes.SplitSeq(value, []byte(`"`)) {
		part = bytes.TrimSpace(bytes.TrimPrefix(bytes.TrimSpace(part), []byte(":")))
		if len(part) > 4 && bytes.ContainsAny(part[:1], "+-.0123456789eE") && hugeNumber.Match(part) {
			return false
		}
	}
	return (bytes.Count(value, []byte("{"))+bytes.Count(value, []byte("null")))*minBytesPerMap <= len(value)
}
