package workloads

import (
	"time"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// Resolve returns the request's Sharing, in which an even spread has the zones that the pod could use. That leaves out those where its workload merely runs.
func (l *Cache) Resolve(request Request) *zones.Sharing {
	return l.layout.resolve(request.Sharing, request.Usable).Sharing
}

// HoldOutFor returns how long a pod would now hold out for a home that the gate has given it. hasShare is false if that
// zone has lost its share, so that a replacement is sure to get another home. It changes nothing.
func (l *Cache) HoldOutFor(request Request, home shares.Domain) (_ time.Duration, hasShare bool) {
	// A replacement would have the same volume, and so the same zone.
	if home.Value == "" && l.claims.Of(request.Pod).Limited() {
		return zones.Never, true
	}
	q := l.inquire(request, l.layout)
	l.mu.Lock()
	defer l.mu.Unlock()
	b := &books{}
	if w, _ := l.find(request.Pod); w != nil {
		b = l.openByZone(w, q.sharing)
	}
	q.about(b)
	return q.shareIn(home).HoldOut, q.reach != nil || home.Zone == "" || q.due.Zones.Lists(home.Zone)
}
