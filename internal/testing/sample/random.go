package sample

import (
	"math/rand/v2"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// Random makes the choices of a seeded property test.
type Random struct{ *rand.Rand }

// NewRandom always makes the same choices for one seed.
func NewRandom(seed int) Random { return Random{rand.New(rand.NewPCG(uint64(seed), 0))} }

// Text picks one of choices.
func (r Random) Text(choices ...string) string { return choices[r.IntN(len(choices))] }

// OneIn is true once in n times.
func (r Random) OneIn(n int) bool { return r.IntN(n) == 0 }

// Some keeps each of entries half of the time.
func (r Random) Some(entries ...string) []string {
	return slices.DeleteFunc(slices.Clone(entries), func(string) bool { return r.OneIn(2) })
}

// Options keeps each of options once in n times.
func (r Random) Options(n int, options ...Option) Option {
	return All(slices.DeleteFunc(slices.Clone(options), func(Option) bool { return !r.OneIn(n) })...)
}

// Node has labels that the selectors of Selector tell apart.
func (r Random) Node(name string) *v1.Node {
	return Node(name, r.Text("a", "b", "c", ""), r.Some("gpu="+r.Text("true", ""), "disk="+r.Text("ssd", "hdd"), "cores="+r.Text("4", "16", "many"), Region+"="+r.Text("r", ""))...)
}

// Selector returns a value for the node-selector setting.
func (r Random) Selector() string {
	forms := []string{"gpu", "!gpu", "gpu=true", "gpu=", "disk==ssd", "disk!=ssd", "disk in (ssd,hdd)", "disk notin (hdd)", "cores>8", "cores<8"}
	if r.OneIn(2) {
		return r.Text(forms...)
	}
	return r.Text(forms...) + "," + r.Text(forms...)
}
