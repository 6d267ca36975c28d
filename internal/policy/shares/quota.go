package shares

// Quota describes every correct way to divide a number of pods among zones or values. Ties allow more than one.
type Quota struct {
	// Sure is how many pods each name gets at least.
	Sure map[string]int64
	// Spare pods are left over. Each goes to a different name in Tied, no matter which.
	Tied  []string
	Spare int64
}

// Quota divides that many pods by the weights.
func (w Weights) Quota(pods int64) Quota {
	quota := Quota{Sure: make(map[string]int64, len(w.names))}
	for pods > 0 && len(w.names) > 0 {
		var best priority
		var tied []string
		for _, name := range w.names {
			if c := w.byName[name].priority(quota.Sure[name]); tied == nil || c.compare(best) < 0 {
				best, tied = c, append(tied[:0], name)
			} else if c.compare(best) == 0 {
				tied = append(tied, name)
			}
		}
		if int64(len(tied)) > pods {
			quota.Tied, quota.Spare = tied, pods
			break
		}
		for _, name := range tied {
			quota.Sure[name]++
		}
		pods -= int64(len(tied))
	}
	return quota
}
