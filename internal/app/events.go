package app

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	appconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"
	"k8s.io/kubernetes/pkg/apis/core/validation"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/worker"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

func recorders(cc *appconfig.CompletedConfig) func(profile string) events.EventRecorderLogger {
	return func(name string) events.EventRecorderLogger {
		return textRecorder{cc.EventBroadcaster.NewRecorder(name)}
	}
}

// textRecorder keeps users' text intact in Events. kube-scheduler passes a pod's unschedulable message as a
// format string and cuts it mid-character, and the API refuses a note that is too long.
type textRecorder struct{ events.EventRecorderLogger }

func (r textRecorder) Eventf(regarding, related runtime.Object, eventType, reason, action, note string, args ...any) {
	if len(args) > 0 {
		note = fmt.Sprintf(note, args...)
	}
	r.EventRecorderLogger.Eventf(regarding, related, eventType, reason, action, "%s", message.Clip(strings.ToValidUTF8(note, ""), validation.NoteLengthLimit))
}

func (r textRecorder) WithLogger(logger klog.Logger) events.EventRecorderLogger {
	return textRecorder{r.EventRecorderLogger.WithLogger(logger)}
}

// warnOfUnknownSettings reports unknown settings on Namespaces, which stop no pod. A new handler is told of every existing Namespace, so those are checked too.
func warnOfUnknownSettings(factory informers.SharedInformerFactory, recorder events.EventRecorder) {
	worker.Observe(factory.Core().V1().Namespaces().TypedInformer(), func(before, after *v1.Namespace) {
		if after == nil || before != nil && !settings.Changed(before.Annotations, after.Annotations) {
			return
		}
		var notes []string
		for _, name := range settings.Unknown(after.Annotations) {
			notes = append(notes, fmt.Sprintf("Ignoring %s: %s", message.Printable(name.Key()), settings.UnknownCause(name)))
		}
		if len(notes) > 0 {
			// The Event is stored inside the Namespace, where its users can read it.
			regarding := &v1.ObjectReference{APIVersion: "v1", Kind: "Namespace", Name: after.Name, Namespace: after.Name, UID: after.UID, ResourceVersion: after.ResourceVersion}
			recorder.Eventf(regarding, nil, v1.EventTypeWarning, "UnknownSetting", "Validating", "%s", strings.Join(notes, " "))
		}
	})
}
