package workloads

import "github.com/zone-scheduler/zone-scheduler/internal/policy/zones"

// Resolve returns the request's Sharing, in which an even spread has its zones.
func (l *Ledger) Resolve(request Request) *zones.Sharing {
	return l.layout.resolve(request.Sharing, request.Usable)
}
