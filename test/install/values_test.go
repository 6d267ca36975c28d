//go:build install

package install

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func template(t *testing.T, values string, flags ...string) *exec.Cmd {
	cmd := exec.Command("helm", append([]string{"template", name, chart(t), "--namespace", name, "--kube-version", "1.31.0", "--values", "-"}, flags...)...)
	cmd.Stdin = strings.NewReader(values)
	return cmd
}

func checkFails(t *testing.T, cmd *exec.Cmd, want string) {
	t.Helper()
	if output, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(output), want) {
		t.Errorf("got %v, want a failure with %q:\n%.600s", err, want, output)
	}
}

func TestValuesCannotReachTheDefaultScheduler(t *testing.T) {
	for values, want := range map[string]string{
		"schedulerName: default-scheduler":                            "default scheduler's pods or lease",
		"schedulerName: kube-scheduler":                               "default scheduler's pods or lease",
		"extraProfiles: [{schedulerName: default-scheduler}]":         "default scheduler's pods or lease",
		"leaderElection: {namespace: kube-system}":                    "holds the cluster's own",
		"leaderElection: {namespace: kube-node-lease}":                "holds the cluster's own",
		"config: {leaderElection: {resourceName: kube-scheduler}}":    "use the value leaderElection",
		"config: {profiles: [{schedulerName: default-scheduler}]}":    "profile and extraProfiles",
		"extraArgs: [--leader-elect-resource-name=kube-scheduler]":    "override the chart's lease",
		"extraArgs: [--leader_elect_resource_namespace, kube-system]": "override the chart's lease",
		"extraArgs: [--leader-elect=false]":                           "override the chart's lease",
		"extraArgs: [--config=/other.yaml]":                           "override the chart's lease",
		"extraArgs: [--leader-$(REST)=kube-scheduler]":                "spell it out",
	} {
		t.Run(values, func(t *testing.T) { checkFails(t, template(t, values, "--skip-schema-validation"), want) })
	}
	// The schema refuses these, and without it they have no effect.
	const ignored = "{leaderElection: {resourceName: kube-scheduler, resourceNamespace: kube-system}, profile: {schedulerName: default-scheduler}}"
	if run(t, template(t, ignored, "--skip-schema-validation")) != run(t, template(t, "")) {
		t.Errorf("%s changes the manifests", ignored)
	}
}

func TestMistakesInValuesAreRefused(t *testing.T) {
	for values, want := range map[string]string{
		"replicaCount: 3":                                           "replicaCount",
		"features: {gate: 'false'}":                                 "gate",
		"image: {tag: 1.10}":                                        "tag",
		"schedulerName: Zone":                                       "schedulerName",
		"extraArgs: [v=2]":                                          "extraArgs",
		"leaderElection: {resourceName: kube-scheduler}":            "resourceName",
		"plugins: {ZonePlacement: {groupTTL: 1d}}":                  "groupTTL",
		"plugins: {ZonePlacement: {defaults: {zones: 0}}}":          "zones",
		"plugins: {NodeSelector: {defaults: {zones: a}}}":           "zones",
		"plugins: {ZoneAnnotate: {fields: [{fromLabels: [a]}]}}":    "key",
		"profile: {pluginConfig: [{name: ZoneAnnotate, args: {}}]}": "plugins.ZoneAnnotate",
		"admissionPolicy: {enabled: true}":                          "does not serve",
	} {
		t.Run(values, func(t *testing.T) { checkFails(t, template(t, values), want) })
	}
}

// A key with nothing under it is null, which Helm takes as "remove".
func TestBlankMapsRender(t *testing.T) {
	run(t, template(t, `
podLabels:
podAnnotations:
plugins: {ZoneAnnotate: null}
features: {backfill: {enabled: true}}
monitoring:
  serviceMonitor: {enabled: true, labels: null}
  alerts: {enabled: true, labels: null}
  dashboard: {enabled: true, labels: null}`))
}

func TestSchemaKnowsEverySetting(t *testing.T) {
	for _, setting := range settings.Definitions() {
		values := fmt.Sprintf("plugins: {%s: {defaults: {%s: %q}}}", setting.Plugin, setting.Name, setting.Example)
		if err := fixture.ContainsAll(run(t, template(t, values, "--show-only", "templates/configmap.yaml")), string(setting.Name)+":"); err != nil {
			t.Error(err)
		}
	}
}

func TestValuesReachTheSchedulerAsText(t *testing.T) {
	const text = "no: {{ .Release.Name }} # \"ü\" \\ 'x'\n---\n  kind: Secret\n"
	quoted, err := json.Marshal(text)
	if err != nil {
		t.Fatal(err)
	}
	f := fixture.New(t)
	in := install(f, "")
	checksum := in.deployment().Spec.Template.Annotations["checksum/config"]
	in.upgrade(fmt.Sprintf(`
plugins:
  ZonePlacement: {defaults: {zones: "0"}}
  ZoneAnnotate:
    allowNodeLabels: []
    fields: [{key: example.com/note, default: %[1]s, always: true}]
profile: {pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]}
extraProfiles: [{schedulerName: plain}]
config: {clientConnection: {qps: 1000000, burst: 1000000}}
extraArgs: ["--vmodule=a: b #c=2"]
extraEnv: [{name: NOTE, value: %[1]s}]
podAnnotations: {note: %[1]s}
podLabels: {team: "007", app.kubernetes.io/name: other}
podSecurityContext: {runAsUser: null, runAsGroup: null}
tolerations: [{operator: Exists}]
imagePullSecrets: [{name: pull}]
priorityClassName: system-cluster-critical
image: {repository: example.com/zs, digest: "sha256:%064[2]d"}`, quoted, 0))

	pod := in.deployment().Spec.Template
	container := pod.Spec.Containers[0]
	if pod.Annotations["checksum/config"] == checksum {
		t.Error("a new config does not restart the pods")
	}
	if pod.Annotations["note"] != text || container.Env[0].Value != text || pod.Labels["team"] != "007" || !slices.Contains(container.Args, "--vmodule=a: b #c=2") {
		t.Errorf("text was changed on its way: %v", pod.String())
	}
	if container.Image != fmt.Sprintf("example.com/zs@sha256:%064d", 0) || pod.Spec.SecurityContext.RunAsUser != nil || len(pod.Spec.Tolerations) != 1 || len(pod.Spec.ImagePullSecrets) != 1 {
		t.Errorf("a value had no effect: %v", pod.String())
	}

	in.start()
	f.AddZones("0", "1")
	if got := f.BoundTo(f.AddPod("pod"), "01").Annotations["example.com/note"]; got != text {
		t.Errorf("the field's default arrived as %q, want %q", got, text)
	}
	f.Pending(f.AddPod("not-offered", sample.Set(settings.Copy, v1.LabelHostname)), "allowNodeLabels")
	f.BoundTo(f.AddPod("other-profile", sample.Scheduler("plain"), sample.RequireZones("1")), "11")
}
