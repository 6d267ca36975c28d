package selection

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

// Whatever the text, it is refused with a printable cause, or means what it does to kubectl.
func FuzzSelector(f *testing.F) {
	for _, seed := range []string{"gpu=true,disk in (ssd,nvme),!spot", "a b", "cores>4", "gpu\x00,x", "disk in (", " ", "gpu,\n!spot"} {
		f.Add(seed)
	}
	node := sample.Node("n", "a", "gpu=true", "disk=ssd", "cores=8")
	f.Fuzz(func(t *testing.T, text string) {
		rule, err := (&Policy{}).Rule(sample.Pod("p", sample.Set(settings.NodeSelector, text)), sample.Namespace())
		if err != nil {
			if !strings.HasPrefix(err.Error(), "zone-scheduler.io/node-selector on the pod: ") || strings.ContainsFunc(err.Error(), unicode.IsControl) {
				t.Errorf("got the error %q", err)
			}
			return
		}
		kubectl, err := labels.Parse(strings.TrimSpace(text))
		if err != nil || kubectl.Matches(labels.Set(node.Labels)) != rule.Admits(node) {
			t.Errorf("admits is %t, and kubectl disagrees: %v", rule.Admits(node), err)
		}
	})
}

// Many requirements on few keys, so that they meet in every way.
func TestALongSelectorMeansWhatItsRequirementsDo(t *testing.T) {
	forms := []string{"K", "!K", "K=V", "K!=V", "K!=V", "K in (V,V,V)", "K notin (V,V)", "K>V", "K<V", "!absent-V", "absent-V!=V"}
	admitted := 0
	for seed := range 3000 {
		r := sample.NewRandom(seed)
		parts := make([]string, 1+r.IntN(8))
		for i := range parts {
			for parts[i] = strings.Replace(r.Text(forms...), "K", r.Text("x", "y"), 1); strings.Contains(parts[i], "V"); {
				parts[i] = strings.Replace(parts[i], "V", r.Text("1", "2", "3", "4"), 1)
			}
		}
		text := strings.Join(parts, ",")
		rule, err := (&Policy{}).Rule(sample.Pod("p", sample.Set(settings.NodeSelector, text)), sample.Namespace())
		if err != nil {
			t.Fatal(err)
		}
		node := sample.Node("n", "", r.Some("x="+r.Text("1", "2", "3", "text"), "y="+r.Text("2", "4", ""))...)
		failing := slices.DeleteFunc(slices.Clone(rule.FromSetting), func(r labels.Requirement) bool { return r.Matches(labels.Set(node.Labels)) })
		reason := rule.Reject(node)
		blames := func(r labels.Requirement) bool { return strings.Contains(reason, strconv.Quote(r.String())) }
		if fits := len(failing) == 0; rule.Admits(node) != fits || (reason == "") != fits || !fits && !slices.ContainsFunc(failing, blames) {
			t.Fatalf("%s on %v: got %q, but these fail: %v", text, node.Labels, reason, failing)
		} else if fits {
			admitted++
		}
	}
	if admitted < 300 {
		t.Errorf("only %d nodes were admitted: too few to show anything", admitted)
	}
}

func BenchmarkLongSelectors(b *testing.B) {
	node := sample.Node("n", "a", "k=other")
	for name, text := range map[string]string{"short": "!spot", "many keys": sample.LongList("!%s", "!spot"), "one key": sample.LongList("k!=%s", "!spot")} {
		rule, err := (&Policy{}).Rule(sample.Pod("p", sample.Set(settings.NodeSelector, text)), sample.Namespace())
		if err != nil {
			b.Fatal(err)
		}
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				rule.Reject(node)
			}
		})
	}
}
