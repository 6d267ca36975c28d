package rebalance

import (
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

const (
	// arrivalTime is how long a replacement has to be ready, after its predecessor's grace period.
	arrivalTime = 10 * time.Minute
	// doubtTime outlasts the minute for which an API server may still work on a request.
	doubtTime = 70 * time.Second
	// probation is how long a replacement has to stay at home.
	probation = time.Hour

	firstRest, longestRest = 5 * time.Minute, 24 * time.Hour
	// A refused eviction is sent again after these.
	firstRetry, longestRetry = 5 * time.Second, 5 * time.Minute
)

// phase is where a workload is on its way home.
type phase string

const (
	// free lets any pod be evicted that has been away for long enough.
	free phase = "Free"
	// inDoubt follows a request that had no answer. Until that pod is seen to go or to stay, no other is evicted.
	inDoubt phase = "InDoubt"
	// moving lasts from an eviction until its replacement is ready.
	moving  phase = "Moving"
	resting phase = "Resting"
)

// journey is one workload's state machine. What it exports is stored, so that a new leader goes on from there.
type journey struct {
	Trip *trip `json:"trip,omitempty"`
	// Arrived is when a replacement last became ready at home, and StillAway how many pods were away then.
	Arrived   time.Time `json:"arrived,omitzero"`
	StillAway int       `json:"stillAway,omitempty"`
	// Homes has the places that replacements have gone to, with the pods that were at home there afterwards.
	Homes map[string]int `json:"homes,omitempty"`
	// Rests counts the rests so far. The last one ends at RestsUntil.
	Rests      int       `json:"rests,omitempty"`
	RestsUntil time.Time `json:"restsUntil,omitzero"`

	refusals int
	retryAt  time.Time
}

// trip is one eviction.
type trip struct {
	Pod string    `json:"pod"`
	UID types.UID `json:"uid"`
	// Node is where the replacement was shown to fit, and Story says from where, to where and why.
	Node  string `json:"node"`
	Story string `json:"story"`
	// Home is that node's place, and AtHome counts the workload's pods that were at home there.
	Home   string `json:"home"`
	AtHome int    `json:"atHome"`
	// Away counts those that were away, this one too.
	Away         int   `json:"away"`
	GraceSeconds int64 `json:"graceSeconds"`

	// since is when the request was last sent, or when this leader learnt of it.
	since     time.Time
	confirmed bool
	// inherited is set for an earlier leader's trip, which that one has reported.
	inherited bool
	// replicas is the workload's size when the pod was evicted, or 0 if that is not known. resized is set once it has had another.
	replicas int
	resized  bool
}

// sight is what a workload looks like at one moment.
type sight struct {
	// victimStays is set if the pod of the trip is there, and not terminating.
	victimStays bool
	// whole is set if there are as many pods as replicas, all with a node, and ready if they are also ready.
	whole, ready   bool
	replicas, away int
	// atHome counts the others, by place.
	atHome map[string]int
	// movable is set if a pod that is away could be evicted, given room and time.
	movable     bool
	returnAfter time.Duration
}

// outcome is what a sight means. Those that end a trip, or begin a rest, are a metric's labels.
type outcome string

const (
	nothing outcome = ""
	// went and stayed end a doubt.
	went   outcome = "went"
	stayed outcome = "stayed"
	// overtaken ends a trip whose effect cannot be told from that of a scaling or a rollout.
	overtaken outcome = "overtaken"

	arrived   outcome = "home"
	strayed   outcome = "elsewhere"
	notReady  outcome = "not_ready"
	awayAgain outcome = "away_again"
)

func (j *journey) phase(now time.Time) phase {
	switch {
	case j.Trip != nil && j.Trip.confirmed:
		return moving
	case j.Trip != nil:
		return inDoubt
	case now.Before(j.RestsUntil):
		return resting
	}
	return free
}

// mayEvict reports whether it is a time to evict that pod.
func (j *journey) mayEvict(now time.Time, pod types.UID) bool {
	phase := j.phase(now)
	return !now.Before(j.retryAt) && (phase == free || phase == inDoubt && j.Trip.UID == pod)
}

// observe takes one step. After any outcome but nothing, the same sight may take another.
func (j *journey) observe(now time.Time, s sight) outcome {
	switch j.phase(now) {
	case inDoubt:
		if !s.victimStays {
			j.evicted()
			return went
		} else if now.Sub(j.Trip.since) >= doubtTime {
			j.Trip = nil
			return stayed
		}
	case moving:
		replaced := !s.victimStays && s.whole
		// Another zone's return may have made more pods away meanwhile, which is no fault of this trip.
		landed := s.atHome[j.Trip.Home] > j.Trip.AtHome
		inVain := replaced && s.away >= j.Trip.Away && (!landed || j.isUndone(now, s))
		j.Trip.resized = j.Trip.resized || j.Trip.replicas > 0 && j.Trip.replicas != s.replicas
		switch {
		case inVain && j.Trip.resized:
			j.Trip = nil
			return overtaken
		case inVain:
			return j.rest(now, s, strayed)
		case replaced && s.ready:
			j.arrive(now, s, landed)
			return arrived
		case (now.Sub(j.Trip.since) - arrivalTime).Seconds() >= float64(j.Trip.GraceSeconds):
			return j.rest(now, s, notReady)
		}
	case free:
		// While pods come and go, or their home is out of service, the count says nothing yet.
		if s.whole && s.movable && s.away > j.StillAway && j.isUndone(now, s) {
			return j.rest(now, s, awayAgain)
		}
	case resting:
	}
	return nothing
}

func (j *journey) arrive(now time.Time, s sight, asProven bool) {
	homes := map[string]int{}
	if now.Sub(j.Arrived) < probation {
		maps.Copy(homes, j.Homes)
	}
	if asProven {
		homes[j.Trip.Home] = s.atHome[j.Trip.Home]
	} else {
		maps.Copy(homes, s.atHome) // It took another share that was short, which may be any of these.
	}
	j.Trip, j.Arrived, j.StillAway, j.Homes = nil, now, s.away, homes
}

// isUndone reports whether a place that a replacement has lately gone to has fewer pods at home again.
func (j *journey) isUndone(now time.Time, s sight) bool {
	for home, pods := range j.Homes {
		if s.atHome[home] < pods {
			return now.Sub(j.Arrived) < probation
		}
	}
	return false
}

func (j *journey) rest(now time.Time, s sight, why outcome) outcome {
	if now.Sub(j.RestsUntil) >= longestRest {
		j.Rests = 0
	}
	*j = journey{Rests: j.Rests + 1, RestsUntil: now.Add(doubled(max(firstRest, s.returnAfter), j.Rests, longestRest))}
	return why
}

func doubled(first time.Duration, times int, longest time.Duration) time.Duration {
	for ; times > 0 && first < longest; times-- {
		first *= 2
	}
	return min(first, longest)
}

// begin comes before the request, so that the journey is in doubt unless it hears otherwise.
func (j *journey) begin(now time.Time, t trip) {
	t.since = now
	j.Trip = &t
}

func (j *journey) evicted() { j.Trip.confirmed, j.refusals, j.retryAt = true, 0, time.Time{} }

// backOff puts the next attempt off. It is no rest: the workload has come to no harm.
func (j *journey) backOff(now time.Time) {
	j.retryAt = now.Add(doubled(firstRetry, j.refusals, longestRetry))
	j.refusals++
}

// isPast reports whether nothing in the journey bears on the future.
func (j *journey) isPast(now time.Time) bool {
	return j.Trip == nil && now.Sub(j.Arrived) >= probation && now.Sub(j.RestsUntil) >= longestRest
}
