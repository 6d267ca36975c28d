package shares

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// maxNumber bounds weights and floors, so that no product of them overflows.
const maxNumber = 1_000_000

// Even is the value of spread that gives the cluster's zones equal weights.
const Even = "even"

// Weights divide a workload among zones, or among the values of a node label. They are immutable. The zero value divides nothing.
type Weights struct {
	// Even is set for "spread: even", whose zones depend on the cluster. Over fills them in.
	Even bool

	names  []string
	byName map[string]share
	total  int64
	text   string
}

// share is the weight and floor of one zone or value. The zero value is for a name that the setting does not list.
type share struct {
	listed        bool
	weight, floor int64
}

// Divides reports whether there are any weights.
func (w Weights) Divides() bool { return w.Even || len(w.names) > 0 }

// Names lists the zones or values. The caller must not change it.
func (w Weights) Names() []string { return w.names }

// Lists reports whether name is among Names.
func (w Weights) Lists(name string) bool { return w.byName[name].listed }

// Fills reports whether one more than pods would exceed name's exact share of a workload of that size.
func (w Weights) Fills(name string, pods, size int64) bool {
	return (pods+1)*w.total > size*w.byName[name].weight
}

// Usable reports whether some name has a weight above zero, or may get one.
func (w Weights) Usable() bool { return w.Even || w.total > 0 }

// String is equal for two Weights only if they are equal.
func (w Weights) String() string { return w.text }

func newWeights(names []string, shareOf func(name string) share) Weights {
	w, text := Weights{names: names, byName: make(map[string]share, len(names))}, []byte(nil)
	for _, name := range names {
		s := shareOf(name)
		w.byName[name], w.total = s, w.total+s.weight
		text = strconv.AppendInt(append(append(text, name...), '='), s.weight, 10)
		text = append(strconv.AppendInt(append(text, '>'), s.floor, 10), ',')
	}
	w.text = string(text)
	return w
}

// Over gives even weights their zones, and returns any others as they are.
func (w Weights) Over(zones []string) Weights {
	if !w.Even {
		return w
	}
	over := newWeights(zones, func(string) share { return share{listed: true, weight: 1} })
	over.Even, over.text = true, Even+":"+over.text
	return over
}

// Only drops the names that keep refuses.
func (w Weights) Only(keep func(name string) bool) Weights {
	drop := func(name string) bool { return !keep(name) }
	if !slices.ContainsFunc(w.names, drop) {
		return w
	}
	return newWeights(slices.DeleteFunc(slices.Clone(w.names), drop), func(name string) share { return w.byName[name] })
}

// WithFloors adds the floors that ParseFloors returned. If one is for a name that w lacks, it returns that name as unlisted.
func (w Weights) WithFloors(floors Weights) (_ Weights, unlisted string) {
	if i := slices.IndexFunc(floors.names, func(name string) bool { return !w.Lists(name) }); i >= 0 {
		return w, floors.names[i]
	}
	if len(floors.names) == 0 {
		return w, ""
	}
	return newWeights(w.names, func(name string) share {
		return share{listed: true, weight: w.byName[name].weight, floor: floors.byName[name].weight}
	}), ""
}

// ParseSpread reads "even", "a,b,c" or "a=3,b=2".
func ParseSpread(value settings.Value) (Weights, error) {
	if slices.Equal(settings.SplitList(value.Text), []string{Even}) {
		return Weights{Even: true, text: Even}, nil
	}
	return ParseSplit(value)
}

// ParseSplit reads "a,b,c" or "a=3,b=2".
func ParseSplit(value settings.Value) (Weights, error) {
	entries, err := parseEntries(value)
	if err != nil {
		return Weights{}, err
	}
	bare := slices.IndexFunc(entries, func(e entry) bool { return e.bare })
	if bare >= 0 && slices.ContainsFunc(entries, func(e entry) bool { return e.percent }) {
		return Weights{}, value.Errorf("entry %s has no weight, though others are percentages: give it one", message.Quote(entries[bare].name))
	}
	w := fromEntries(entries)
	if err := value.CheckCase(w.names, Even); err != nil {
		return Weights{}, err
	}
	if w.Divides() && !w.Usable() {
		return Weights{}, value.Errorf("all weights are zero, so no pod has a home: raise at least one")
	}
	return w, nil
}

// ParseFloors reads "a=2,b=1".
func ParseFloors(value settings.Value) (Weights, error) {
	entries, err := parseEntries(value)
	if i := slices.IndexFunc(entries, func(e entry) bool { return e.bare || e.percent }); i >= 0 {
		return Weights{}, value.Errorf("entry %s needs a number of pods, as in %s", message.Quote(entries[i].name), message.Quote(entries[i].name+"=2"))
	}
	return fromEntries(entries), err
}

type entry struct {
	name          string
	number        int64
	bare, percent bool
}

func fromEntries(entries []entry) Weights {
	names, numbers := make([]string, len(entries)), make(map[string]int64, len(entries))
	for i, e := range entries {
		names[i], numbers[e.name] = e.name, e.number
	}
	return newWeights(names, func(name string) share { return share{listed: true, weight: numbers[name]} })
}

// paddedSign matches white space around "=" and before "%". It is removed first, since white space also separates entries.
var paddedSign = regexp.MustCompile(`\s*(=)\s*|\s+(%)`)

func parseEntries(value settings.Value) ([]entry, error) {
	if value.Text == "" {
		return nil, nil
	}
	var entries []entry
	seen := map[string]bool{}
	for _, text := range settings.SplitList(paddedSign.ReplaceAllString(value.Text, "$1$2")) {
		name, number, weighted := strings.Cut(text, "=")
		e := entry{name: name, number: 1, bare: !weighted}
		if weighted {
			number, e.percent = strings.CutSuffix(number, "%")
			parsed, err := strconv.ParseUint(number, 10, 32)
			if err != nil || parsed > maxNumber {
				return nil, value.Errorf("in entry %s, %s is not a whole number from 0 to %d", message.Quote(text), message.Quote(number), maxNumber)
			}
			e.number = int64(parsed)
		}
		switch problems := validation.IsValidLabelValue(name); {
		case name == "":
			return nil, value.Errorf(`entry %s has no name before its "="`, message.Quote(text))
		case len(problems) > 0:
			return nil, value.Errorf("entry %s is invalid: %s", message.Quote(text), problems[0])
		case text == Even:
			return nil, value.Errorf(`"even" stands only alone, and only in %s: list the names instead`, settings.Spread.Key())
		case seen[name]:
			return nil, value.Errorf("it lists %s more than once: to give it more pods, give it a weight, as in %s", message.Quote(name), message.Quote(name+"=2"))
		}
		entries, seen[name] = append(entries, e), true
	}
	return entries, nil
}
