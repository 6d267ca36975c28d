package gate

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/zones"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

const (
	zoneID     = "topology.k8s.aws/zone-id"
	legacyZone = v1.LabelFailureDomainBetaZone
)

var (
	ofAnother  = sample.Scheduler("another")
	hardSpread = spread(v1.DoNotSchedule)
	// needsAZone has the home a, and may fall back to any node that has a zone.
	needsAZone = sample.All(sample.Label(appsv1.PodIndexLabel, "0"), sample.Set(settings.ZoneByOrdinal, "a"), sample.Set(settings.FallbackAfter, "1h"))
)

func spread(action v1.UnsatisfiableConstraintAction) sample.Option {
	return func(pod *v1.Pod) {
		pod.Spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{{TopologyKey: v1.LabelHostname, MaxSkew: 1, WhenUnsatisfiable: action}}
	}
}

func selects(selector string) sample.Option { return sample.Set(settings.NodeSelector, selector) }

func ownTerm(key string, operator v1.NodeSelectorOperator, values ...string) sample.Option {
	return sample.RequireTerm(v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: key, Operator: operator, Values: values}}})
}

// rackProfile also offers the label rack, and the field shelf from either of two labels.
func rackProfile(t *testing.T) *config.Profile {
	t.Helper()
	catalog, errs := fields.NewCatalog(fields.Args{
		AllowNodeLabels: append(fields.DefaultAllowNodeLabels(), "rack"),
		Fields:          []fields.Field{{Key: "shelf", FromLabels: []string{"tray", "bay"}}, {Key: "host", FromLabels: []string{v1.LabelHostname}}},
	}, field.NewPath("args"))
	if len(errs) > 0 {
		t.Fatal(errs)
	}
	profile := defaultProfile(t)
	profile.Fields = catalog
	return profile
}

func written(t *testing.T, profile *config.Profile, nodes []*v1.Node, options ...sample.Option) *v1.NodeAffinity {
	t.Helper()
	pod, err := Preview(decided(Input{Profile: profile, Pod: sample.Pod("p", options...), Namespace: sample.Namespace(), Nodes: nodes}, zones.Situation{}))
	if err != nil {
		t.Fatal(err)
	}
	return ptr.Deref(pod.Spec.Affinity, v1.Affinity{}).NodeAffinity
}

// requiredText joins a term's requirements with commas, and terms with "or".
func requiredText(affinity *v1.NodeAffinity) string {
	if affinity == nil || affinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return ""
	}
	var terms []string
	for _, term := range affinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		var parts []string
		for _, r := range term.MatchExpressions {
			parts = append(parts, strings.TrimSuffix(fmt.Sprintf("%s %s %q", r.Key, r.Operator, r.Values), " []"))
		}
		terms = append(terms, strings.Join(parts, ", "))
	}
	return strings.Join(terms, " or ")
}

func TestWhichDefaultLabelsAreRequiredOfAReader(t *testing.T) {
	for key, required := range map[string]bool{
		sample.Zone: true, sample.Region: true, v1.LabelInstanceTypeStable: true, "topology.gke.io/zone": true, "karpenter.sh/capacity-type": true,
		v1.LabelHostname: false, v1.LabelArchStable: false, v1.LabelOSStable: false,
		zoneID: false, "topology.k8s.aws/network-node-layer-1": false,
		"topology.kubernetes.azure.com/sub-fault-domain": false, "kubernetes.azure.com/priority": false,
	} {
		profile, want := defaultProfile(t), ""
		if profile.Fields.Lookup(key) == nil {
			t.Errorf("%s is not offered", key)
		}
		if required {
			want = key + " Exists"
		}
		if got := requiredText(written(t, profile, []*v1.Node{sample.Node("n", "a", key+"=x")}, sample.Reads(key))); got != want {
			t.Errorf("%s: got %q, want %q", key, got, want)
		}
	}
}

func TestWhatIsRequired(t *testing.T) {
	all, readsRack, readsZone := sample.All, sample.Reads("rack"), sample.Reads(sample.Zone)
	legacyOnly := []*v1.Node{sample.Node("old", "", legacyZone+"=a")}
	mixed := append([]*v1.Node{sample.Node("both", "a", legacyZone+"=a")}, legacyOnly...)
	for _, tc := range []struct {
		name  string
		pod   sample.Option
		nodes []*v1.Node
		want  string
	}{
		{"an operator's label", readsRack, nil, "rack Exists"},
		{"some zone", needsAZone, nil, sample.Zone + " Exists"},
		{"a field made of the hostname", sample.Reads("host"), nil, ""},
		{"a field whose label the nodes show", sample.Reads("shelf"), []*v1.Node{sample.Node("n", "", "bay=1")}, "bay Exists"},
		{"a field whose label no node shows yet", sample.Reads("shelf"), []*v1.Node{sample.Node("n", "")}, ""},

		{"the zone, from the legacy label", all(readsZone, needsAZone), legacyOnly, ""},
		{"the zone, from either label", all(readsZone, needsAZone), mixed, ""},
		{"named zones, from the legacy label", all(readsZone, sample.Set(settings.Zones, "a")), legacyOnly, legacyZone + ` In ["a"]`},

		{"read in both forms", all(readsRack, sample.ReadsLabel("rack")), nil, "rack Exists"},
		{"read and named", all(readsZone, selects(sample.Zone), sample.Set(settings.Zones, "a,b")), nil, sample.Zone + ` In ["a" "b"]`},
		{"read and compared", all(readsRack, selects("rack>3")), nil, `rack Gt ["3"]`},
		{"selected twice", selects("!spot,!spot"), nil, "spot DoesNotExist"},
		{"in spec.nodeSelector already", all(readsRack, selects("rack!=2"), sample.NodeSelector("rack=1")), nil, ""},
		{"in one term already", all(readsRack, ownTerm("rack", v1.NodeSelectorOpIn, "1"), ownTerm("gpu", v1.NodeSelectorOpExists)), nil,
			`rack In ["1"] or gpu Exists, rack Exists`},
		{"narrower than the pod's own", all(selects("rack=1"), ownTerm("rack", v1.NodeSelectorOpIn, "1", "2")), nil, `rack In ["1" "2"], rack In ["1"]`},

		// NotIn admits a node without the label, so the cluster autoscaler needs both.
		{"read, and the pod excludes a value", all(readsRack, ownTerm("rack", v1.NodeSelectorOpNotIn, "1")), nil, `rack NotIn ["1"], rack Exists`},
		{"read, and the setting excludes a value", all(readsRack, selects("rack!=1")), nil, `rack NotIn ["1"], rack Exists`},
		{"the setting excludes the empty value", selects("rack,rack!="), nil, "rack Exists"},
		{"the same for another scheduler", all(selects("rack!="), ofAnother), nil, `rack NotIn [""]`},

		{"one host", selects(v1.LabelHostname + "=n"), nil, v1.LabelHostname + ` In ["n"]`},
		{"all hosts but one", selects(v1.LabelHostname + "!=n"), nil, ""},
		{"all hosts but one, with soft spread", all(selects(v1.LabelHostname+"!=n"), spread(v1.ScheduleAnyway)), nil, ""},
		{"all hosts but one, with hard spread", all(selects(v1.LabelHostname+"!=n"), hardSpread), nil, v1.LabelHostname + ` NotIn ["n"]`},
		{"all hosts but one, for another scheduler", all(selects(v1.LabelHostname+"!=n"), ofAnother), nil, v1.LabelHostname + ` NotIn ["n"]`},
		{"any zone ID", selects(zoneID), nil, ""},
		{"any zone ID, for another scheduler", all(selects(zoneID), ofAnother), nil, zoneID + " Exists"},
		{"one zone ID", selects(zoneID + "=use1-az1"), nil, zoneID + ` In ["use1-az1"]`},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if got := requiredText(written(t, rackProfile(t), tc.nodes, tc.pod)); got != tc.want {
				t.Errorf("got  %s\nwant %s", got, tc.want)
			}
		})
	}
}

func TestZoneIDsAsZones(t *testing.T) {
	profile := defaultProfile(t)
	profile.Zones.Labels = []string{zoneID}
	if got := requiredText(written(t, profile, nil, needsAZone)); got != "" {
		t.Errorf("a pod that needs some zone got %s", got)
	}
	if got, want := requiredText(written(t, profile, nil, sample.Set(settings.Zones, "a"))), zoneID+` In ["a"]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestALongPreferenceKeepsEveryZoneInFewTerms(t *testing.T) {
	for _, count := range []int{1, 15, 16, 17, 800} {
		var named, got []string
		for i := range count {
			named = append(named, fmt.Sprint("z", i))
		}
		// Only the last zone has a node: the others may be scaled to zero.
		affinity := written(t, defaultProfile(t), []*v1.Node{sample.Node("n", named[count-1])}, sample.Set(settings.PreferZones, strings.Join(named, ",")))
		terms := affinity.PreferredDuringSchedulingIgnoredDuringExecution
		if len(terms) != min(count, 16) {
			t.Fatalf("%d zones give %d terms", count, len(terms))
		}
		for i, term := range terms {
			values := term.Preference.MatchExpressions[0].Values
			if term.Weight < 1 || term.Weight > 100 || i > 0 && term.Weight >= terms[i-1].Weight || len(values) > 1 && i < len(terms)-1 {
				t.Errorf("%d zones: term %d has the weight %d and %d zones", count, i, term.Weight, len(values))
			}
			got = append(got, values...)
		}
		if !slices.Equal(got, named) {
			t.Errorf("%d zones: the terms name %v", count, got)
		}
	}
}

func TestWhenPreferencesAreLeftOut(t *testing.T) {
	twoTerms := sample.All(sample.RequireZones("a"), sample.RequireZones("b"))
	for _, tc := range []struct {
		name string
		pod  sample.Option
		want int
	}{
		{"one required term", sample.RequireZones("a", "b"), 2},
		{"only one zone is open", sample.Set(settings.Zones, "a"), 0},
		{"two required terms", twoTerms, 0},
		{"two required terms, for another scheduler", sample.All(twoTerms, ofAnother), 2},
	} {
		got := 0
		if affinity := written(t, defaultProfile(t), nil, sample.Set(settings.PreferZones, "b,a"), tc.pod); affinity != nil {
			got = len(affinity.PreferredDuringSchedulingIgnoredDuringExecution)
		}
		if got != tc.want {
			t.Errorf("%s: got %d preferred terms, want %d", tc.name, got, tc.want)
		}
	}
}
