package app

import (
	"context"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	appconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"
	"k8s.io/kubernetes/pkg/apis/core/validation"
	"k8s.io/kubernetes/pkg/scheduler/profile"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

func recorders(cc *appconfig.CompletedConfig) profile.RecorderFactory {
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

// namespaceWarner reports unknown settings on Namespaces, which stop no pod.
type namespaceWarner struct {
	namespaces coreinformers.NamespaceIndexInformer
	recorder   events.EventRecorder
}

// Lead starts the warnings. A new handler is told of every existing Namespace, so those are checked too.
func (w *namespaceWarner) Lead(ctx context.Context) {
	_, err := w.namespaces.AddTypedEventHandler(coreinformers.NamespaceHandlerFuncs{
		AddFunc: w.check,
		UpdateFunc: func(before, after *v1.Namespace) {
			if settings.Changed(before.Annotations, after.Annotations) {
				w.check(after)
			}
		},
	})
	if err != nil && ctx.Err() == nil {
		utilruntime.HandleErrorWithContext(ctx, err, "Unknown settings on Namespaces will not be reported")
	}
}

func (w *namespaceWarner) check(namespace *v1.Namespace) {
	var notes []string
	for _, name := range settings.Unknown(namespace.Annotations) {
		notes = append(notes, fmt.Sprintf("Ignoring %s: %s", message.Printable(name.Key()), settings.UnknownCause(name)))
	}
	if len(notes) == 0 {
		return
	}
	// The Event is stored inside the Namespace, where its users can read it.
	regarding := &v1.ObjectReference{APIVersion: "v1", Kind: "Namespace", Name: namespace.Name, Namespace: namespace.Name, UID: namespace.UID, ResourceVersion: namespace.ResourceVersion}
	w.recorder.Eventf(regarding, nil, v1.EventTypeWarning, "UnknownSetting", "Validating", "%s", strings.Join(notes, " "))
}
