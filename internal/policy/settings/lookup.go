package settings

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// MaxValueBytes is the largest value that a setting may have.
const MaxValueBytes = 4096

// Level is where a setting was found. A lower level is more specific.
type Level int

// The levels, in lookup order.
const (
	PodLevel Level = iota
	NamespaceLevel
	ProfileLevel
	NotSet
)

func (l Level) String() string {
	return [...]string{"pod", "Namespace", "profile", "not set"}[l]
}

// Sources holds the three places that a pod's settings come from.
type Sources struct {
	// Pod and Namespace are annotations.
	Pod, Namespace map[string]string
	// Defaults are the profile's, keyed by name without Prefix.
	Defaults map[string]string
}

// Value is a setting as found. Text is empty if it is absent or switched off.
type Value struct {
	Name  Name
	Text  string
	Level Level
}

// Get returns the most specific value of a setting.
func (s Sources) Get(name Name) (Value, error) {
	value, key := Value{Name: name, Level: NotSet}, name.Key()
	if text, found := s.Pod[key]; found {
		value.Text, value.Level = text, PodLevel
	} else if text, found := s.Namespace[key]; found {
		value.Text, value.Level = text, NamespaceLevel
	} else if text, found := s.Defaults[string(name)]; found {
		value.Text, value.Level = text, ProfileLevel
	}
	if len(value.Text) > MaxValueBytes {
		return value, value.Errorf("the value has %d bytes, over the limit of %d (4 KiB)", len(value.Text), MaxValueBytes)
	}
	value.Text = strings.TrimSpace(value.Text)
	return value, nil
}

// List returns the value's entries, each of which must pass validate.
func (v Value) List(validate func(entry string) []string) ([]string, error) {
	entries := SplitList(v.Text)
	for _, entry := range entries {
		if problems := validate(entry); len(problems) > 0 {
			return nil, v.Errorf("entry %s is invalid: %s", message.Quote(entry), problems[0])
		}
	}
	return entries, nil
}

// CheckCase refuses an entry that differs from keyword only by case. Otherwise "Even", say, would be taken for a zone that has no nodes.
func (v Value) CheckCase(entries []string, keyword string) error {
	for _, entry := range entries {
		if entry != keyword && strings.EqualFold(entry, keyword) {
			return v.Errorf("%s differs from the keyword %q only by case: write %q", message.Quote(entry), keyword, keyword)
		}
	}
	return nil
}

// CheckNames refuses an unknown setting on the pod, but not on its Namespace, so that rolling back a release stops nobody's pods.
func (s Sources) CheckNames() error {
	if unknown := Unknown(s.Pod); len(unknown) > 0 {
		return Value{Name: unknown[0], Level: PodLevel}.Errorf("%s", UnknownCause(unknown[0]))
	}
	return nil
}

// SplitList splits at commas and white space, and drops blank entries.
func SplitList(text string) []string { return strings.FieldsFunc(text, IsSeparator) }

// IsSeparator reports whether r stands between the entries of a list.
func IsSeparator(r rune) bool { return r == ',' || unicode.IsSpace(r) }

// Origin names the setting and where it was found.
func (v Value) Origin() string {
	name := message.Printable(v.Name.Key())
	if v.Level == ProfileLevel {
		return name + " in the profile's defaults"
	}
	return name + " on the " + v.Level.String()
}

// Errorf returns an *Error about this value.
func (v Value) Errorf(format string, args ...any) error {
	const maxCauseBytes = 800
	return &Error{Value: v, Cause: message.Clip(message.Printable(fmt.Sprintf(format, args...)), maxCauseBytes)}
}

// Error is a setting that cannot be followed.
type Error struct {
	Value Value
	Cause string
}

func (e *Error) Error() string { return e.Value.Origin() + ": " + e.Cause }
