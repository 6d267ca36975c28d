package manifest

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

var quantityMaps = []string{"capacity", "allocatable", "allocatedResources", "requests", "limits", "counters", "consumedCapacity"}

// Decode reads a whole object of a built-in kind into its type.
func (o *Object) Decode(into runtime.Object) *field.Error {
	costly := o.checkCost(subtree(o.Object, "spec"), field.NewPath("spec"))
	walk(o.Object, nil, func(node tree, path *field.Path) bool {
		costly = cmp.Or(costly, checkQuantities(node, path, "capacity", "maximumVolumeSize"))
		for _, key := range quantityMaps {
			amounts := subtree(node, key)
			for _, name := range slices.Sorted(maps.Keys(amounts)) {
				// A device has its quantities one level further down.
				costly = cmp.Or(costly, checkQuantities(amounts, path.Child(key), name), checkQuantities(subtree(amounts, name), path.Child(key, clipName(name)), "value"))
			}
		}
		return costly == nil
	})
	if costly != nil {
		return costly.err()
	}
	return decode(o.Object, nil, &into).err()
}
