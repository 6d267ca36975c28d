package fields

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"unicode"

	v1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func catalogOf(t *testing.T, args Args) *Catalog {
	t.Helper()
	catalog, errs := NewCatalog(args, field.NewPath("args"))
	if len(errs) > 0 {
		t.Fatal(errs)
	}
	return catalog
}

var randomKeys = []string{sample.Zone, sample.Region, v1.LabelHostname, "plain", "computed"}

func randomText(r sample.Random) string {
	return r.Text("", "ok", "Room 1, rack 7", "é\n%s", strings.Repeat("x", 64), strings.Repeat("y", 100<<10))
}

func randomArgs(r sample.Random) Args {
	fields := []Field{{Key: "plain", FromLabels: []string{"disk", "cores"}}, {Key: "computed", Expression: "node.metadata.annotations.text"}}
	for i := range fields {
		fields[i].Always, fields[i].As = r.OneIn(2), [][]Form{nil, {Label}, {Label, Annotation}}[r.IntN(3)]
		if r.OneIn(3) {
			fields[i].Default = new(randomText(r))
		}
	}
	return Args{Fields: fields}
}

func randomPod(r sample.Random) *v1.Pod {
	list := func() string { return strings.Join(r.Some(randomKeys...), ",") }
	pod := sample.Pod("p", sample.Label("app", "web"), r.Options(3,
		sample.Reads(r.Text(randomKeys...)), sample.ReadsLabel(r.Text(randomKeys...)), sample.Reads("secret"),
		sample.Set(settings.Copy, list()), sample.Set(settings.CopyAsLabels, list()), sample.Set(settings.Optional, list()),
		sample.Label(r.Text(randomKeys...), "own"), sample.Annotation(r.Text(randomKeys...), randomText(r)), sample.Annotation(settings.CopiedLabels, list()+",app")))
	used := len("pad")
	for key, value := range pod.Annotations {
		used += len(key) + len(value)
	}
	full := apivalidation.TotalAnnotationSizeLimitB - used
	sample.Annotation("pad", strings.Repeat("p", []int{0, full / 2, full - r.IntN(200)}[r.IntN(3)]))(pod)
	return pod
}

func patched(t *testing.T, pod *v1.Pod, writes *Writes) *v1.Pod {
	t.Helper()
	var parsed struct{ Metadata metadataPatch }
	if patch := writes.Patch(pod); patch != nil {
		if err := json.Unmarshal(patch, &parsed); err != nil {
			t.Fatal(err)
		}
	}
	merge := func(into map[string]string, changes map[string]*string) {
		for key, value := range changes {
			if delete(into, key); value != nil {
				into[key] = *value
			}
		}
	}
	pod = pod.DeepCopy()
	merge(pod.Labels, parsed.Metadata.Labels)
	merge(pod.Annotations, parsed.Metadata.Annotations)
	return pod
}

func checkMerged(t *testing.T, seed int, before, after *v1.Pod) {
	t.Helper()
	if errs := append(apivalidation.ValidateAnnotations(after.Annotations, nil), metav1validation.ValidateLabels(after.Labels, nil)...); len(errs) > 0 {
		t.Fatalf("seed %d: the pod became invalid: %.300s", seed, errs.ToAggregate())
	}
	for key := range sets.KeySet(before.Annotations).Union(sets.KeySet(after.Annotations)) {
		if !slices.Contains(randomKeys, key) && key != settings.CopiedLabels && before.Annotations[key] != after.Annotations[key] {
			t.Fatalf("seed %d: the author's annotation %s changed", seed, key)
		}
	}
	copied := settings.SplitList(before.Annotations[settings.CopiedLabels])
	for key, value := range before.Labels {
		if (key == "app" || !slices.Contains(copied, key)) && after.Labels[key] != value {
			t.Fatalf("seed %d: the author's label %s changed", seed, key)
		}
	}
}

func TestAnyMergedPodIsValidAndKeepsItsAuthorsMetadata(t *testing.T) {
	var bound, refused int
	for seed := range 1500 {
		r := sample.NewRandom(seed)
		catalog, errs := NewCatalog(randomArgs(r), nil)
		if len(errs) > 0 {
			continue
		}
		pod, node := randomPod(r), r.Node("n")
		node.Labels["secret"], node.Annotations = "hidden", sample.Map("text="+randomText(r))
		checkMerged(t, seed, pod, patched(t, pod, catalog.Missing(pod, node, nil)))

		request, err := catalog.Request(pod, sample.Namespace(), nil)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		writes, err := request.Writes(node)
		if reason := request.Reject(node); (reason != "") != (err != nil) || err != nil && request.FitsEveryNode() {
			t.Fatalf("seed %d: Reject gives %q and FitsEveryNode %t, but Writes %v", seed, reason, request.FitsEveryNode(), err)
		}
		if err != nil {
			refused++
			continue
		}
		bound++
		merged := patched(t, pod, &Writes{Labels: writes.Labels, CopiedLabels: writes.CopiedLabels})
		checkMerged(t, seed, pod, merged)
		maps.Copy(merged.Annotations, writes.Annotations)
		checkMerged(t, seed, pod, merged)
	}
	if bound < 200 || refused < 200 {
		t.Errorf("%d pods were bound and %d refused: too few of one kind to show anything", bound, refused)
	}
}

func TestKeysWithPowerAreNeverOffered(t *testing.T) {
	everything := catalogOf(t, Args{AllowNodeLabels: []string{"*", "*/*"}})
	if everything.Lookup(sample.Rack) == nil {
		t.Error("a harmless key is not offered")
	}
	for _, key := range []string{
		v1.MirrorPodAnnotationKey, v1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix + "app", v1.SeccompPodAnnotationKey,
		v1.SeccompContainerAnnotationKeyPrefix + "app", v1.TolerationsAnnotationKey, v1.PodDeletionCost,
		"k8s.v1.cni.cncf.io/networks", "cni.projectcalico.org/ipAddrs", settings.Zones.Key(), settings.CopiedLabels, "kubernetes.io/Config.mirror",
	} {
		if everything.Lookup(key) != nil {
			t.Errorf("%s is offered through a wildcard", key)
		}
		if _, errs := NewCatalog(Args{Fields: []Field{{Key: key}}}, nil); len(errs) == 0 {
			t.Errorf("%s is accepted as a field", key)
		}
	}
}

func TestAllowNodeLabels(t *testing.T) {
	for _, tc := range []struct {
		patterns []string
		key      string
		want     bool
	}{
		{nil, "topology.gke.io/zone", true},
		{nil, sample.Rack, false},
		{[]string{sample.Rack}, v1.LabelHostname, false},
		{[]string{}, v1.LabelHostname, false},
		{[]string{}, sample.Zone, true},
		{[]string{"*"}, "rack", true},
		{[]string{"*"}, sample.Rack, false},
	} {
		if got := catalogOf(t, Args{AllowNodeLabels: tc.patterns}).Lookup(tc.key) != nil; got != tc.want {
			t.Errorf("%q offers %s: got %t", tc.patterns, tc.key, got)
		}
	}
}

func TestTheLimitOfKeysIsExact(t *testing.T) {
	catalog, pod := catalogOf(t, Args{}), sample.Pod("p")
	for i := 1; i <= 65; i++ {
		sample.Reads(fmt.Sprint("topology.kubernetes.io/k", i))(pod)
		if _, err := catalog.Request(pod, sample.Namespace(), nil); errors.Is(err, ErrTooManyKeys) != (i == 65) {
			t.Errorf("%d keys: got %v", i, err)
		}
	}
}

// Whatever a pod asks for, it gets only valid keys that are on offer, under the name that the kubelet will read.
func FuzzRequest(f *testing.F) {
	f.Add("metadata.annotations['topology.kubernetes.io/zone']", "kubernetes.io/hostname", "")
	f.Add("metadata.labels['topology.kubernetes.io/a b']", "secret", "topology.kubernetes.io/")
	f.Add("metadata.annotations['']']", ",\n", "\x1b")
	catalog, _ := NewCatalog(Args{}, nil)
	f.Fuzz(func(t *testing.T, fieldPath, copied, optional string) {
		pod := sample.Pod("p", sample.Reads(""), sample.Set(settings.CopyAsLabels, copied), sample.Set(settings.Optional, optional))
		pod.Spec.Containers[0].Env[0].ValueFrom.FieldRef.FieldPath = fieldPath
		for _, read := range Reads(&pod.Spec) {
			if fieldPath != fmt.Sprintf("metadata.%ss['%s']", strings.ToLower(string(read.Form)), read.Key) {
				t.Errorf("parsed as %s %q", read.Form, read.Key)
			}
		}
		request, err := catalog.Request(pod, sample.Namespace(), nil)
		if err != nil {
			if strings.ContainsFunc(err.Error(), unicode.IsControl) {
				t.Errorf("got the error %q", err)
			}
			return
		}
		for _, want := range request.Wants {
			if len(validation.IsQualifiedName(want.Key)) > 0 || !matchesAny(DefaultAllowNodeLabels(), want.Key) {
				t.Errorf("the pod would get %q", want.Key)
			}
		}
	})
}
