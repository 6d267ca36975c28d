package manifest

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/text/textfile"
)

func TestDaemonSetControlsItsPod(t *testing.T) {
	for name, c := range map[string]struct {
		text string
		want bool
	}{
		"DaemonSet":               {"{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent}, spec: {template: {}}}", true},
		"a DaemonSet's saved pod": {"{apiVersion: v1, kind: Pod, metadata: {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: agent, controller: true}]}}", true},
		"Deployment":              {"{apiVersion: apps/v1, kind: Deployment, metadata: {name: agent}, spec: {template: {}}}", false},
		"another group's kind":    {"{apiVersion: example.com/v1, kind: DaemonSet, metadata: {name: agent}, spec: {template: {spec: {containers: []}}}}", false},
	} {
		objects, err := File{Text: []byte(c.text)}.Objects(new(textfile.Budget))
		if err != nil {
			t.Fatal(err)
		}
		templates, invalid := objects[0].Templates()
		if invalid != nil {
			t.Fatal(invalid)
		}
		owner := metav1.GetControllerOf(templates[0].Pod(0))
		if got := owner != nil && owner.APIVersion == "apps/v1" && owner.Kind == "DaemonSet" && owner.Name == "agent"; got != c.want {
			t.Errorf("%s: the pod's controller is %+v", name, owner)
		}
	}
}
