// Package pluginargs decodes a plugin's args strictly. The framework's own
// DecodeInto ignores unknown fields, so a typing mistake would pass unseen.
package pluginargs

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// Compile decodes obj, which was found at path, and validates it with compile.
func Compile[Args, Policy any](obj runtime.Object, path *field.Path, compile func(Args, *field.Path) (Policy, field.ErrorList)) (Policy, error) {
	var args Args
	if errs := decode(obj, &args, path); len(errs) > 0 {
		var none Policy
		return none, firstFew(errs, path)
	}
	policy, errs := compile(args, path)
	return policy, firstFew(errs, path)
}

// firstFew bounds the message. An aggregate takes quadratic time to print.
func firstFew(errs field.ErrorList, path *field.Path) error {
	const most = 100
	if rest := len(errs) - most; rest > 0 {
		errs = append(errs[:most], field.Invalid(path, field.OmitValueType{}, fmt.Sprintf("and %d more errors", rest)))
	}
	return errs.ToAggregate()
}

func decode[Args any](obj runtime.Object, into *Args, path *field.Path) field.ErrorList {
	if obj == nil {
		return nil
	}
	unknown, ok := obj.(*runtime.Unknown)
	if !ok {
		return field.ErrorList{field.InternalError(path, fmt.Errorf("want raw args, got %T", obj))}
	}
	raw := unknown.Raw
	if unknown.ContentType == runtime.ContentTypeYAML {
		var err error
		if raw, err = yaml.YAMLToJSONStrict(raw); err != nil {
			return field.ErrorList{field.Invalid(path, field.OmitValueType{}, err.Error())}
		}
	}
	if len(raw) == 0 {
		return nil
	}
	strictErrs, err := strictjson.UnmarshalStrict(raw, into)
	if err != nil {
		return field.ErrorList{describe(err, path)}
	}
	var errs field.ErrorList
	for _, strictErr := range strictErrs {
		name := ""
		if fieldErr, ok := errors.AsType[strictjson.FieldError](strictErr); ok {
			name = fieldErr.FieldPath()
		}
		// In-tree args may carry a type, and people copy that habit.
		if name != "apiVersion" && name != "kind" {
			errs = append(errs, field.Forbidden(path.Child(name), strictErr.Error()))
		}
	}
	return errs
}

func describe(err error, path *field.Path) *field.Error {
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return field.Invalid(path, field.OmitValueType{}, err.Error())
	}
	if mismatch.Field != "" {
		path = path.Child(mismatch.Field)
	}
	want := map[reflect.Kind]string{
		reflect.String: "a string (put numbers and true or false in quotes)",
		reflect.Bool:   "true or false", reflect.Slice: "a list", reflect.Map: "a map", reflect.Struct: "a map",
	}[mismatch.Type.Kind()]
	return field.TypeInvalid(path, field.OmitValueType{}, fmt.Sprintf("found %s, want %s", strings.Replace(mismatch.Value, "array", "list", 1), want))
}
