package shares

// Quota is every right way to divide some number of pods. Where there is a tie, there are several.
type Quota struct {
	// Sure is how many pods each name has in all of them.
	Sure map[string]int64
	// Any Spare of the Tied names have one more.
	Tied  []string
	Spare int64
}

// Quota apportions so many pods.
func (w Weights) Quota(pods int64) Quota {
	quota := Quota{Sure: make(map[string]int64, len(w.names))}
	for pods > 0 && len(w.names) > 0 {
		var best claim
		var tied []string
		for _, name := range w.names {
			if c := w.byName[name].claim(quota.Sure[name]); tied == nil || c.compare(best) < 0 {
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
