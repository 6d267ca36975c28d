package zones

import (
	"math"
	"time"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// Never is the fallback-after of a pod that waits for its home zone for ever, and the return-after of one that is never moved.
const Never time.Duration = math.MaxInt64

const (
	never  = "never"
	outage = "outage"
)

// fallback is fallback-after as written. The zero value is a pod that falls back at once.
type fallback struct {
	settings.Value
	// after is Never for "outage" alone.
	after    time.Duration
	onOutage bool
}

func parseFallback(sources settings.Sources) (f fallback, err error) {
	if f.Value, err = sources.Get(settings.FallbackAfter); err != nil || f.Text == "" {
		return f, err
	}
	if f.after = Never; f.Text == never {
		return f, nil
	}
	entries, timed := settings.SplitList(f.Text), false
	valid := len(entries) > 0
	for _, entry := range entries {
		switch after, err := time.ParseDuration(entry); {
		case entry == outage && !f.onOutage:
			f.onOutage = true
		case err == nil && after >= 0 && !timed:
			f.after, timed = after, true
		default:
			valid = false
		}
	}
	if !valid {
		return f, f.Errorf(`%s is neither "never" nor a duration of zero or more, such as "90s" or "2m"; "outage" may stand alone or beside one duration, as in "10m,outage"`, message.Quote(f.Text))
	}
	return f, nil
}

// spellsNever tells a "never" that was written from a pin's default. Only that outlasts a closing.
func (f fallback) spellsNever() bool { return f.Text == never }

// freesNewVolume reports whether a StatefulSet's pod may have its volume made outside its home.
func (f fallback) freesNewVolume() bool {
	return f.Level == settings.PodLevel && f.Text != "" && f.after != Never
}

// leaves reports whether the state of a zone ends the hold-out for it.
func (f fallback) leaves(zone string, service Service) bool {
	return service.Closed(zone) && !f.spellsNever() || f.onOutage && (service.Down(zone) || service.Unusable(zone))
}

// letsGo reports whether the state of the zones ends the hold-out of a pod that is not pinned. While one is out
// of service the others have to take its pods too, so nobody waits for room in one of those. home may be "".
func (f fallback) letsGo(home string, service Service, newVolume bool) bool {
	if !service.Full() && !service.Out(home) {
		return !f.spellsNever()
	}
	return f.leaves(home, service) && (!newVolume || f.freesNewVolume())
}

const newVolumeRemark = ", where its new volume belongs; a duration in " + settings.Prefix + string(settings.FallbackAfter) + " on the pod lets it go elsewhere"

// waitsFor is for a pod whose hold-out outlasts the closing of its home. tie says why that is its home.
func (f fallback) waitsFor(zone, tie string) error {
	if f.spellsNever() {
		return &ClosedError{Zones: []string{zone}, Cause: tie + ", with " + f.Origin() + " set to never", Remedy: "for that to be changed"}
	}
	return &ClosedError{Zones: []string{zone}, Cause: tie + ", so its new volume belongs there", Remedy: "for a duration in " + settings.FallbackAfter.Key() + " on the pod"}
}

// parseReturn reads only the pod: nobody else may have it evicted.
func parseReturn(pod map[string]string) (time.Duration, error) {
	value, err := settings.Sources{Pod: pod}.Get(settings.ReturnAfter)
	if err != nil || value.Text == "" || value.Text == never {
		return Never, err
	}
	after, err := time.ParseDuration(value.Text)
	if err != nil || after < 0 {
		return Never, value.Errorf(`%s is neither "never" nor a duration of zero or more, such as "10m"`, message.Quote(value.Text))
	}
	return after, nil
}
