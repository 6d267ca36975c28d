package workloads

import (
	"time"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/shares"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
)

// Resolve returns the request's Sharing, in which an even spread has the zones that the pod could use, and not those where its workload merely runs.
func (c *Cache) Resolve(request Request) *zones.Sharing {
	return c.layout.resolve(request.Sharing, request.Usable).Sharing
}

// HoldOutFor returns how long a pod would now hold out for a home that the gate has given it. hasShare is false if that
// zone has lost its share, so that a replacement is sure to get another home. It changes nothing.
func (c *Cache) HoldOutFor(request Request, home shares.Domain) (_ time.Duration, hasShare bool) {
	// A replacement would have the same volume, and so the same zone.
	if home.Value == "" && c.claims.Of(request.Pod).Limited() {
		return zones.Never, true
	}
	q := c.newQuery(request, c.layout)
	c.mu.Lock()
	defer c.mu.Unlock()
	wc := &counts{}
	if w, _ := c.find(request.Pod); w != nil {
		wc = c.countsByZone(w, q.sharing)
	}
	q.withCounts(wc)
	return q.shareIn(home).HoldOut, q.reach != nil || home.Zone == "" || q.due.Zones.Lists(home.Zone)
}
