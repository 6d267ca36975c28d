package rebalance

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

const (
	// shelfLife is how old a proof may be when its eviction is sent.
	shelfLife = 5 * time.Second
	// reportEvery is as long as an Event is kept by default.
	reportEvery = time.Hour
)

// The results of an eviction, as the metric has them.
const (
	resultEvicted  = "evicted"
	resultBlocked  = "blocked"
	resultError    = "error"
	resultReported = "reported"
)

// Evicter sends one eviction.
type Evicter func(context.Context, *policyv1.Eviction) error

// EvictOnce does without client-go's retries, which would send a request again when its proof is minutes old.
func EvictOnce(client kubernetes.Interface) Evicter {
	return func(ctx context.Context, eviction *policyv1.Eviction) error {
		return client.PolicyV1().RESTClient().Post().AbsPath("/api/v1").Namespace(eviction.Namespace).Resource("pods").Name(eviction.Name).
			SubResource("eviction").Body(eviction).MaxRetries(0).Do(ctx).Error()
	}
}

// attempt evicts one pod of a workload, or says why not.
func (c *Controller) attempt(ctx context.Context, w *workload, cached *owner) error {
	// 1. The workload is well, by the API server's word.
	s := c.survey(ctx, w.key)
	if err := c.checkRollout(s, cached); err != nil {
		return err
	}
	o, err := c.liveOwner(ctx, cached)
	if err != nil {
		return err
	}
	if err := c.checkWorkload(ctx, s, o); err != nil {
		return err
	}

	// 2. The scheduler's own search puts the replacement at home, on a node that is as the search saw it.
	proven := c.Clock.Now()
	m, seen, err := c.prove(ctx, w, s, o, proven)
	if err != nil {
		return err
	}
	if err := c.checkNode(ctx, seen); err != nil {
		return err
	}
	t := trip{
		Pod: m.victim.Name, UID: m.victim.UID, Node: m.placed.Spec.NodeName, Story: s.tell(m),
		Away: len(s.away), Home: m.to.String(), AtHome: s.atHome()[m.to.String()], GraceSeconds: ptr.Deref(m.victim.Spec.TerminationGracePeriodSeconds, 0),
		replicas: o.replicas,
	}
	if s.profile.Zones.ComingHome == zones.ReportOnly {
		w.retryAt, w.blocked = proven.Add(reportEvery), false
		metrics.Evictions.WithLabelValues(resultReported).Inc()
		c.Recorder.Eventf(m.victim, o.object, v1.EventTypeNormal, "WouldComeHome", "Reporting", "Would be evicted %s. Pods of its workload that are away: %d", t.Story, t.Away)
		return nil
	}

	// 3. The next leader will know of it, whatever becomes of this one.
	before := w.journey
	w.begin(proven, t)
	if err = c.records.save(ctx, w.key, w.journey); err != nil {
		metrics.Evictions.WithLabelValues(resultError).Inc()
		c.Recorder.Eventf(m.victim, o.object, v1.EventTypeWarning, "FailedComeHome", "Evicting", "It is not evicted, since that cannot be recorded in a Lease: %v", err)
	} else if age := c.Clock.Since(proven); age > shelfLife {
		err = fmt.Errorf("the proof is %s old", age)
	} else if service := c.Placement.Outages.Service(s.profile.Zones.Labels); service.Out(m.zone) || service.Out(s.Pods[m.index].Zone) {
		err = errors.New("a zone has just gone out of service")
	}
	if err != nil {
		w.journey = before
		return err
	}

	// 4. The API server checks the budgets, and that the pod has not changed.
	err = c.Evict(ctx, &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: m.victim.Namespace, Name: m.victim.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &m.victim.UID, ResourceVersion: &m.victim.ResourceVersion}},
	})
	if refusal, answered := errors.AsType[*apierrors.StatusError](err); answered && refusal.Status().Code < http.StatusInternalServerError {
		w.journey = before
	} else {
		w.promise, c.pace.last = m.placed, c.Clock.Now()
	}
	c.report(ctx, w, m.victim, o, err)
	return err
}

func (c *Controller) report(ctx context.Context, w *workload, victim *v1.Pod, o *owner, err error) {
	switch w.blocked = apierrors.IsTooManyRequests(err); {
	case err == nil:
		w.evicted()
		c.announce(ctx, w, o)
	case apierrors.IsNotFound(err) || apierrors.IsConflict(err): // The pod has changed, which the next attempt will see.
	case w.blocked:
		metrics.Evictions.WithLabelValues(resultBlocked).Inc()
		c.Recorder.Eventf(victim, o.object, v1.EventTypeNormal, "ComingHomeBlocked", "Evicting", "It stays away from home for now: %v", err)
	default:
		metrics.Evictions.WithLabelValues(resultError).Inc()
		c.Recorder.Eventf(victim, o.object, v1.EventTypeWarning, "FailedComeHome", "Evicting", "Its eviction failed: %v", err)
	}
}

// announce tells of a pod that has been evicted.
func (c *Controller) announce(ctx context.Context, w *workload, o *owner) {
	metrics.Evictions.WithLabelValues(resultEvicted).Inc()
	klog.FromContext(ctx).Info("Evicted a pod, so that its replacement lands at home", "pod", klog.KRef(w.key.Namespace, w.Trip.Pod), "move", w.Trip.Story)
	pod := &v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: w.key.Namespace, Name: w.Trip.Pod, UID: w.Trip.UID}
	c.Recorder.Eventf(pod, o.object, v1.EventTypeNormal, "ComingHome", "Evicting", "Evicted %s", w.Trip.Story)
}

// tell says from where, to where and why.
func (s *survey) tell(m *move) string {
	pod, member := s.Pods[m.index], s.members[m.index]
	from, to, why := "zone "+message.Quote(pod.Zone), "zone "+message.Quote(m.zone), "that is its home by "+member.homeFrom.Origin()
	if pod.Zone == "" {
		from = "a node without a zone"
	}
	if !pod.OutsideHome() {
		setting := s.sharing.Spread
		if pod.Domain.Zone == m.to.domain.Zone {
			setting = s.sharing.Split
		}
		from, to, why = s.sharing.Describe(pod.Domain), s.sharing.Describe(m.to.domain), "it is beyond its share by "+setting.Origin()
	}
	return fmt.Sprintf("from %s to %s: %s, and there has been room for %s (%s)", from, to, why, member.rules.ReturnAfter, settings.ReturnAfter.Key())
}
