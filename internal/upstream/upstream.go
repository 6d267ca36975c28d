// Package upstream holds the code that depends on kube-scheduler's internals: behaviour that its API does not promise.
// Each such dependency has a test here that fails when a new Kubernetes changes it.
package upstream

// Checked is the Kubernetes whose source this package was last compared with.
const Checked = "v1.37"
