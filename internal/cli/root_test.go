package cli

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
)

func TestCommandsThatNeedNoCluster(t *testing.T) {
	const pod = "{apiVersion: v1, kind: Pod, metadata: {name: web, annotations: {zone-scheduler.io/%s}}, spec: {schedulerName: zone-scheduler}}"
	const node = "{apiVersion: v1, kind: Node, metadata: {name: a1, labels: {topology.kubernetes.io/zone: a}}, status: {allocatable: {pods: 9}}}"
	with := func(setting string) string { return strings.Replace(pod, "%s", setting, 1) }
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{"good.yaml": with("zones: a"), "bad.yml": with("zone: a"), "notes.txt": "not: [yaml", "nodes.dump": node,
		"scheduler.conf": "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration}"} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		line, stdin string
		code        int
		want        string
	}{
		{"kubectl-zone check -f good.yaml", "", ExitOK, "0 errors"},
		{"kubectl-zone check -f good.yaml bad.yml", "", ExitNo, "error: bad.yml: Pod web: metadata.annotations[zone-scheduler.io/zone]: unknown setting"},
		{"kubectl-zone check -f .", "", ExitNo, "Checked 2 objects"},
		{"kubectl-zone check -f - -o json", with("zone: a"), ExitNo, `"file": "standard input"`},
		{"kubectl-zone check -f - -o yaml", with("group-by: run"), ExitOK, "severity: warning"},
		{"kubectl-zone check -f - --strict", with("group-by: run"), ExitNo, "1 warning"},
		{"kubectl-zone check -f -", strings.Replace(with("zone: a"), "web", `"\e[2J"`, 1), ExitNo, `Pod \x1b[2J`},
		{"kubectl-zone check -f -", "", ExitNo, "it is empty"},
		{"kubectl-zone check -f -", strings.Repeat("#", manifest.MaxFileBytes+1), ExitFailed, "standard input: larger than the limit of 16 MiB"},
		{"kubectl-zone check -f \x1b.yaml", "", ExitFailed, `error: \x1b.yaml: no such file`},
		{"kubectl-zone check -f good.yaml --config good.yaml", "", ExitFailed, `--config good.yaml: kind: found "Pod"`},
		{"kubectl-zone check", "", ExitFailed, "name what to check"},
		{"kubectl-zone check -o wide", "", ExitFailed, "want json or yaml"},
		{"kubectl-zone explain", "", ExitFailed, "name one pod"},
		{"kubectl-zone explain web -f good.yaml", "", ExitFailed, "name one pod"},
		{"kubectl-zone explain web --ordinal 1", "", ExitFailed, "--ordinal goes with -f"},
		{"kubectl-zone explain -f -", "{apiVersion: v1, kind: Service}", ExitFailed, "no workload"},
		{"kubectl-zone explain -f good.yaml --kubeconfig missing --dump nodes.dump --dump -", node, ExitOK, "other pods take: the dump has no pods"},
		{"kubectl-zone explain -f good.yaml --kubeconfig missing --dump -", "{apiVersion: v1, kind: Namespace, metadata: {name: default}}", ExitFailed, "the dump has no nodes"},
		{"kubectl-zone explain web --kubeconfig missing --dump nodes.dump", "", ExitFailed, "the dump has no pods"},
		{"kubectl-zone explain web --kubeconfig missing --dump -", "", ExitFailed, "holds no Kubernetes object"},
		{"kubectl-zone explain web --kubeconfig missing --dump -", strings.Replace(node, "9", "'1e-999999999'", 1), ExitFailed, "Node a1: status.allocatable.pods"},
		{"kubectl-zone explain web --kubeconfig missing --dump -", "{apiVersion: v1, kind: Node, metadata: {name: a1}, spec: 1}", ExitFailed, "Node a1: spec"},
		{"kubectl-zone explain web --kubeconfig missing --dump -", "{apiVersion: v1, kind: Node, metadata: {name: a1, creationTimestamp: noon}}", ExitFailed, `Node a1: parsing time "noon"`},
		{"kubectl-zone explain -f - --kubeconfig missing --dump -", "", ExitFailed, "only one of -f and --dump"},
		{"kubectl-zone adopt -f - --kubeconfig missing --profile batch", "apiVersion: v1\nkind: Pod\nspec:\n  containers: []\n", ExitOK, "spec:\n  containers: []\n  schedulerName: batch\n"},
		{"kubectl-zone adopt -f good.yaml --config scheduler.conf --profile batch", "", ExitFailed, `no profile "batch" in scheduler.conf`},
		{"kubectl-zone adopt -f bad.yml", "", ExitNo, ""},
		{"kubectl-zone adopt -f good.yaml --set sperad=even", "", ExitNo, ""},
		{"kubectl-zone adopt -f good.yaml deploy/web", "", ExitFailed, "the manifests have no Deployment/web"},
		{"kubectl-zone adopt -f good.yaml --set spread", "", ExitFailed, "is not NAME=VALUE"},
		{"kubectl-zone adopt -f good.yaml --set zones=a --set zones=b", "", ExitFailed, "two values"},
		{"kubectl-zone adopt -f good.yaml --undo", "", ExitFailed, "keeps no record"},
		{"kubectl-zone adopt", "", ExitFailed, "name workloads"},
		{"kubectl-zone adopt web", "", ExitFailed, "is not KIND/NAME"},
		{"kubectl-zone adopt deploy/web --all", "", ExitFailed, "or else pass --all"},
		{"kubectl-zone adopt --all --undo --gate", "", ExitFailed, "takes no --set"},
		{"kubectl-zone groups reset", "", ExitFailed, "or else pass --all"},
		{"kubectl-zone groups move run=1", "", ExitFailed, "and then its new zone"},
		{"kubectl-zone close", "", ExitFailed, "name one zone"},
		{"kubectl-zone open a b", "", ExitFailed, "name one zone"},
		{"kubectl-zone close a --for 0s", "", ExitFailed, "--for 0s is not from 1s to 68 years"},
		{"kubectl-zone close a --for 1000000h", "", ExitFailed, "is not from 1s to 68 years"},
		{"kubectl-zone close a --for 4", "", ExitFailed, "missing unit"},
		{"kubectl-zone workloads -l a=(", "", ExitFailed, `--selector" flag: `},
		{"kubectl-zone groups rest", "", ExitFailed, "unknown command"},
		{"kubectl-zone explian", "", ExitFailed, "Did you mean this?\n  explain"},
		{"kubectl-zone --help", "", ExitOK, "kubectl zone [command]"},
		{"kubectl-zone completion bash", "", ExitOK, "__start_kubectl-zone"},
		{"/usr/bin/kubectl_complete-zone ex", "", ExitOK, "explain\t"},
		{"kubectl_complete-zone.exe zones -o j", "", ExitOK, "json\n"},
	} {
		var out, errOut bytes.Buffer
		code := Run(t.Context(), strings.Fields(c.line), genericiooptions.IOStreams{In: strings.NewReader(c.stdin), Out: &out, ErrOut: &errOut})
		got := out.String()
		if c.code == ExitFailed {
			got = errOut.String()
		}
		if code != c.code || !strings.Contains(got, c.want) || strings.Contains(got, "\x1b") {
			t.Errorf("%q: got %d with %q and %q, want %d with %q", c.line, code, &out, &errOut, c.code, c.want)
		}
	}
}
