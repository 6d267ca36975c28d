// Package upstream holds whatever leans on kube-scheduler's internals: things that
// are true of its code but are no promise of its API. Each has a test in this
// package that fails when a new Kubernetes changes it.
package upstream

// Checked is the Kubernetes whose source this package was last compared with.
const Checked = "v1.37"
