package upstream

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
)

// TellingPodsApart returns a pod informer that reports a replaced pod as one deleted and one added.
//
// After a gap in its watch, an informer reports a new pod with an old one's name,
// such as a StatefulSet's, as an update. kube-scheduler's handler then finds that
// a pod has left its node, takes its cache for corrupt, and ends the process.
func TellingPodsApart(pods cache.SharedIndexInformer) cache.SharedIndexInformer {
	return tellingPodsApart{pods}
}

type tellingPodsApart struct{ cache.SharedIndexInformer }

func (i tellingPodsApart) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandler(replacementSplitter{handler})
}

func (i tellingPodsApart) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, period time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandlerWithResyncPeriod(replacementSplitter{handler}, period)
}

func (i tellingPodsApart) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, options cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	return i.SharedIndexInformer.AddEventHandlerWithOptions(replacementSplitter{handler}, options)
}

type replacementSplitter struct{ cache.ResourceEventHandler }

func (s replacementSplitter) OnUpdate(before, after any) {
	gone := before.(*v1.Pod)
	if gone.UID == after.(*v1.Pod).UID {
		s.ResourceEventHandler.OnUpdate(before, after)
		return
	}
	s.OnDelete(cache.DeletedFinalStateUnknown{Key: cache.MetaObjectToName(gone).String(), Obj: gone})
	s.OnAdd(after, false)
}
