package adopt

import (
	"fmt"
	"strings"
	"testing"
)

func withPods(kind, metadata, podLabels, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: apps/v1, kind: %s, metadata: {name: x, %s}, spec: {template: {metadata: {labels: {%s}}, spec: {%s}}}}\n", kind, metadata, podLabels, spec)
}

// hookServer is a Deployment, and then its Service and the webhook that leads there.
func hookServer(resource, more string) string {
	return withPods("Deployment", "", "app: policy", "") + fmt.Sprintf(`---
{apiVersion: v1, kind: Service, metadata: {name: policy}, spec: {selector: {app: policy}}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: policy}, webhooks: [{name: pods.example.com,
  clientConfig: {service: {namespace: default, name: policy}}, rules: [{operations: [CREATE], apiGroups: [""], resources: [%s]}], %s}]}`, resource, more)
}

func ownedBy(apiVersion, kind string) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: o, uid: u, controller: true}]", apiVersion, kind)
}

func TestWhatAStreamLeavesOut(t *testing.T) {
	for name, c := range map[string]struct{ text, why string }{
		"an application":            {withPods("Deployment", "", "", "containers: [{image: coredns.example.com/web}]"), ""},
		"an ordinary agent":         {withPods("DaemonSet", "", "", "volumes: [{hostPath: {path: /var/log}}]"), ""},
		"an ingress":                {withPods("Deployment", "", "", "hostNetwork: true"), ""},
		"one that goes anywhere":    {withPods("Deployment", "", "", "tolerations: [{operator: Exists}]"), ""},
		"one that outlasts a fault": {withPods("Deployment", "", "", "tolerations: [{key: node.kubernetes.io/not-ready, effect: NoExecute}]"), ""},

		"critical to a node":      {withPods("DaemonSet", "", "", "priorityClassName: system-node-critical"), "system-node-critical"},
		"critical to the cluster": {withPods("Deployment", "", "", "priorityClassName: system-cluster-critical"), "system-cluster-critical"},
		"DNS, by label":           {withPods("Deployment", "", "k8s-app: kube-dns", ""), "DNS"},
		"DNS, adopted earlier":    {withPods("Deployment", "", "k8s-app: kube-dns", "schedulerName: zone-scheduler"), "take that back"},
		"DNS, by image":           {withPods("Deployment", "", "", `containers: [{image: "example.com:5000/coredns/coredns:1.12"}]`), "DNS"},
		"a network plugin":        {withPods("DaemonSet", "", "", "hostNetwork: true"), "network plugin"},
		"its installer":           {withPods("DaemonSet", "", "", "volumes: [{hostPath: {path: /opt/cni/bin}}]"), "plugin"},
		"its operator":            {withPods("Deployment", "", "", "hostNetwork: true, tolerations: [{operator: Exists, effect: NoSchedule}]"), "a node that is starting"},
		"a storage plugin":        {withPods("DaemonSet", "", "", "volumes: [{hostPath: {path: /var/lib/kubelet/plugins_registry}}]"), "plugin"},
		"a cloud controller":      {withPods("Deployment", "", "", "tolerations: [{key: node.cloudprovider.kubernetes.io/uninitialized}]"), "a node that is starting"},
		"in kube-system":          {withPods("Deployment", "namespace: kube-system", "", ""), "pass -n kube-system"},

		"a webhook for pods":      {hookServer("pods", ""), `the webhook "pods.example.com"`},
		"one for something else":  {hookServer("services", ""), ""},
		"one that may fail":       {hookServer("pods", "failurePolicy: Ignore"), ""},
		"one that must be wanted": {hookServer("pods", "namespaceSelector: {matchLabels: {inject: enabled}}"), ""},

		"a Deployment's ReplicaSet": {withPods("ReplicaSet", ownedBy("apps/v1", "Deployment"), "", ""), "made by Deployment/o"},
		"an operator's":             {withPods("StatefulSet", ownedBy("example.com/v1", "Database"), "", ""), "controlled by Database/o"},
		"a custom resource's own":   {"{apiVersion: example.com/v1, kind: Set, metadata: {name: x, " + ownedBy("example.com/v1", "Run") + "}, spec: {pod: {spec: {containers: []}}}}", "controlled by Run/o"},
		"a ConfigMap's template":    {`{apiVersion: v1, kind: ConfigMap, metadata: {name: x}, data: {pod.yaml: "spec: {containers: [{name: c}]}"}}`, "data[pod.yaml]"},
		"an operator's database":    {"{apiVersion: example.com/v1, kind: Database, metadata: {name: x}, spec: {instances: 3}}", "by hand"},
		"a Prometheus":              {"{apiVersion: monitoring.coreos.com/v1, kind: Prometheus, metadata: {name: x}, spec: {}}", "by hand"},
		"one with no template":      {"{apiVersion: example.com/v1, kind: Database, metadata: {name: x}, spec: {schedulerName: default-scheduler}}", "by hand"},
	} {
		for _, gate := range []bool{false, true} {
			r := request(t, "spread=even")
			r.Force, r.Gate = true, gate
			got, err := stream(c.text, r)
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			named := len(got.Warnings) > 0 && strings.Contains(got.Warnings[0], "x ") && strings.Contains(got.Warnings[0], c.why)
			if left := string(got.Text) == c.text; left != (c.why != "") || left && !named {
				t.Errorf("%s: left as it is: %t, with %q; want the reason %q", name, left, got.Warnings, c.why)
			}
		}
	}
}

func TestAStreamWarnsOfWhatItTakes(t *testing.T) {
	for _, c := range []struct{ text, warning string }{
		{withPods("Deployment", "namespace: kube-system", "k8s-app: kube-dns", ""), "no new pod of it starts"},
		{withPods("Deployment", "uid: u, labels: {kustomize.toolkit.fluxcd.io/name: apps}", "", ""), "would revert a live change"},
		{withPods("Deployment", "", "", "topologySpreadConstraints: [{topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule}]"), "make it ScheduleAnyway"},
	} {
		r := request(t, "spread=even")
		r.Names = []Name{{"Deployment", "x"}}
		if got, err := stream(c.text, r); err != nil || len(got.Changes) != 3 || !strings.Contains(fmt.Sprint(got.Warnings), c.warning) {
			t.Errorf("got %+v and %v, want three changes and the warning %q", got, err, c.warning)
		}
	}
}
