package fields

import (
	"path"
	"slices"
	"strings"
)

// reservedKeys are pod annotations and labels that some component acts on. Writing one from node data would give
// control of it to whoever can label a node, and would bypass admission control, which sees only the Binding.
var reservedKeys = []string{
	"zone-scheduler.io/*",
	// The kubelet, the runtime and security profiles.
	"kubernetes.io/config.*", "kubernetes.io/psp",
	"*security.alpha.kubernetes.io/*", "*security.beta.kubernetes.io/*",
	"pod.alpha.kubernetes.io/*", "pod.beta.kubernetes.io/*",
	"io.kubernetes.cri*", "io.kubernetes.cri*/*", "io.katacontainers.*",
	// Scheduling, eviction and deletion order.
	"scheduler.alpha.kubernetes.io/*", "scheduling.x-k8s.io/*", "controller.kubernetes.io/*",
	"cluster-autoscaler.kubernetes.io/*", "karpenter.sh/do-not-*",
	// How controllers and kubectl recognise their pods.
	"pod-template-hash", "pod-template-generation", "controller-revision-hash", "controller-uid", "job-name",
	"apps.kubernetes.io/*", "batch.kubernetes.io/*", "statefulset.kubernetes.io/*", "kubectl.kubernetes.io/*",
	// Network plugins and meshes.
	"kubernetes.io/ingress-bandwidth", "kubernetes.io/egress-bandwidth",
	"*cni.cncf.io/*", "*multus-cni.io/*", "*projectcalico.org/*", "*cilium.io/*", "io.cilium*", "io.cilium*/*",
	"k8s.ovn.org/*", "*ovn.kubernetes.io/*", "vpc.amazonaws.com/*", "*sidecar.istio.io/*",
}

func isReserved(key string) bool {
	// The API server validates annotation keys without regard to case.
	return matchesAny(reservedKeys, strings.ToLower(key))
}

func matchesAny(patterns []string, key string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, key) // Patterns were validated to hold no syntax but *.
		return matched
	})
}
