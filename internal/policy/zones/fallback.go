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
	// after is Never for "never", and for "outage" without a duration.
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

// explicitNever tells a written "never" from a pinned pod's default. Only a written one keeps a pod waiting for a closed zone.
func (f fallback) explicitNever() bool { return f.Text == never }

// freesNewVolume reports whether a new volume may be created outside the pod's home. Only a duration on the pod itself allows that.
func (f fallback) freesNewVolume() bool {
	return f.Level == settings.PodLevel && f.Text != "" && f.after != Never
}

// leaves reports whether the state of a zone ends the hold-out for it.
func (f fallback) leaves(zone string, service Service) bool {
	return service.Closed(zone) && !f.explicitNever() || f.onOutage && (service.Down(zone) || service.Unusable(zone))
}

// endsHoldOut reports whether the zones' states end the hold-out of a pod that is not pinned. While another zone is out of service,
// the remaining zones must take its pods too, so only a pod with a written "never" waits for room in its home. home may be "".
func (f fallback) endsHoldOut(home string, service Service, newVolume bool) bool {
	if !service.Full() && !service.Out(home) {
		return !f.explicitNever()
	}
	return f.leaves(home, service) && (!newVolume || f.freesNewVolume())
}

const newVolumeRemark = ", where its new volume belongs; a duration in " + settings.Prefix + string(settings.FallbackAfter) + " on the pod lets it go elsewhere"

// waitsFor returns the error for a pod that keeps waiting for its closed home. tie says why that zone is its home.
func (f fallback) waitsFor(zone, tie string) error {
	if f.explicitNever() {
		return &ClosedError{Zones: []string{zone}, Cause: tie + ", with " + f.Origin() + " set to never", Remedy: "for that to be changed"}
	}
	return &ClosedError{Zones: []string{zone}, Cause: tie + ", so its new volume belongs there", Remedy: "for a duration in " + settings.FallbackAfter.Key() + " on the pod"}
}

// parseReturn reads only the pod's annotations, so that no Namespace or default can get a pod evicted.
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
