package explain

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/manifest"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/cli/setup"
)

const (
	boundClaim = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: shop, annotations: {pv.kubernetes.io/bind-completed: "yes"}}, spec: {volumeName: disk}}
{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {local: {path: /d}, nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [b]}]}]}}}}`
	waitingClaim = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: shop}, spec: {storageClassName: fast, resources: {requests: {storage: 1Gi}}}}
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: fast}, provisioner: example.com, volumeBindingMode: WaitForFirstConsumer}
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: example.com}, spec: {storageCapacity: true}}
{apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {name: b, namespace: csi}, storageClassName: fast, capacity: 9Gi, nodeTopology: {matchLabels: {topology.kubernetes.io/zone: b}}}`
	device = `{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}, spec: {extendedResourceName: example.com/gpu}}
{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: b1}, spec: {driver: example.com, nodeName: b1, pool: {name: b1, resourceSliceCount: 1}, devices: [{name: one}]}}
{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: gpu, namespace: shop}, spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu, allocationMode: ExactCount, count: 1}}]}}}}`
	database = `{apiVersion: v1, kind: Pod, metadata: {name: db, namespace: %s, uid: db, labels: {app: db, rev: "1"}}, spec: {nodeName: b1}}`
	urgent   = `{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 9, %s}`

	mounts      = "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]"
	requestsGPU = "initContainers: [{name: init, resources: {limits: {example.com/gpu: 1}}}]"
	claimsGPU   = "resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]"
	onlyA1      = "nodeSelector: {kubernetes.io/hostname: a1}"
	nearDB      = "affinity: {%s: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: db}}, %s}]}}"
)

// add takes one object a line.
func (s *scene) add(t *testing.T, objects string) {
	t.Helper()
	for line := range strings.Lines(objects) {
		object, _, err := scheme.Codecs.UniversalDeserializer().Decode([]byte("---\n"+line), nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		s.objects = append(s.objects, object)
	}
}

func fromFile(t *testing.T, name, spec string) Subject {
	t.Helper()
	text := fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: shop, labels: {rev: "2"}},
 spec: {schedulerName: zone-scheduler, containers: [{name: app, resources: {requests: {cpu: 1}}}], %s}}`, name, spec)
	subjects, err := FromFiles([]manifest.File{{Name: "pod.yaml", Text: []byte(text)}}, -1)
	if err != nil {
		t.Fatal(err)
	}
	return subjects[0]
}

func TestWhatIsHiddenOrAbsentRefusesNoPod(t *testing.T) {
	b1, anywhere := []string{"b1"}, []string{"b1", "x"}
	ownDB, othersDB := fmt.Sprintf(database, "shop"), fmt.Sprintf(database, "other")
	nearOwn, nearOthers := fmt.Sprintf(nearDB, "podAffinity", ""), fmt.Sprintf(nearDB, "podAffinity", "namespaces: [other]")
	for name, c := range map[string]struct {
		objects, spec, forbidden string
		candidates               []string
		text                     string
	}{
		"a bound claim":           {boundClaim, mounts, "", b1, `cannot reach the volume of claim "data"`},
		"a claim by get":          {boundClaim, mounts, "list persistentvolumeclaims,list persistentvolumes", b1, "cannot reach"},
		"a hidden claim":          {boundClaim, mounts, "list persistentvolumeclaims,get persistentvolumeclaims", anywhere, `claim "data": you may not get persistentvolumeclaims in namespace shop`},
		"a hidden volume":         {boundClaim, mounts, "list persistentvolumes,get persistentvolumes", anywhere, `claim "data": you may not get persistentvolumes`},
		"a claim to come":         {"", mounts, "", anywhere, "the claim does not exist yet"},
		"storage in one zone":     {waitingClaim, mounts, "", b1, "did not have enough free storage"},
		"a hidden class":          {waitingClaim, mounts, "list storageclasses,get storageclasses", anywhere, "you may not get storageclasses"},
		"hidden storage":          {waitingClaim, mounts, "list csistoragecapacities", anywhere, "you may not list csistoragecapacities"},
		"hidden limits":           {waitingClaim, mounts, "list volumeattachments", b1, "each node can attach: you may not list volumeattachments"},
		"an extended resource":    {device, requestsGPU, "", b1, "cannot allocate all claims"},
		"one that nothing serves": {"", requestsGPU, "", nil, "no room: Insufficient example.com/gpu"},
		"hidden device classes":   {device, requestsGPU, "list deviceclasses", anywhere, "request for example.com/gpu, which DRA may serve: you may not"},
		"a template":              {device, claimsGPU, "", b1, "cannot allocate all claims"},
		"a template to come":      {"", claimsGPU, "", anywhere, `ResourceClaimTemplate "gpu" does not exist yet`},
		"hidden devices":          {device, claimsGPU, "list resourceslices", anywhere, "(DRA): you may not list resourceslices"},
		"affinity":                {othersDB, nearOthers, "", b1, "didn't match pod affinity rules"},
		"affinity to hidden pods": {othersDB, nearOthers, "list pods everywhere", anywhere, "affinity to other pods: you may not list pods in namespace other"},
		"affinity to own pods":    {ownDB, nearOwn, "list pods everywhere", b1, "that other pods take: you may not"},
		"matchLabelKeys":          {ownDB, fmt.Sprintf(nearDB, "podAntiAffinity", "matchLabelKeys: [rev]"), "", anywhere, "b 2 1"},
		"a hidden Namespace":      {"", "", "list namespaces,get namespaces", anywhere, "you may not get namespace shop"},
		"a priority class":        {fmt.Sprintf(urgent, ""), onlyA1 + ", priorityClassName: urgent", "", nil, "It would help"},
		"the default class":       {fmt.Sprintf(urgent, "globalDefault: true"), onlyA1, "", nil, "It would help"},
		"a class that waits":      {fmt.Sprintf(urgent, "globalDefault: true, preemptionPolicy: Never"), onlyA1, "", nil, "preemptionPolicy=Never"},
		"hidden priority":         {"", onlyA1, "list priorityclasses", nil, "whether preemption would help: you may not list priorityclasses"},
		"hidden budgets":          {fmt.Sprintf(urgent, "globalDefault: true"), onlyA1, "list poddisruptionbudgets", nil, "choose other victims: you may not"},
	} {
		t.Run(name, func(t *testing.T) {
			s, verdict := newScene(), Fits
			s.add(t, c.objects)
			if s.forbidden = strings.Split(c.forbidden, ","); c.candidates == nil {
				verdict = NoNodeFits
			}
			got, _ := s.explain(t, fromFile(t, "web", c.spec))
			want(t, got[0], verdict, c.candidates, c.text)
		})
	}
}

func TestAPodReplacesItsNamesake(t *testing.T) {
	got, _ := newScene().explain(t, fromFile(t, "load", onlyA1), fromFile(t, "web", onlyA1))
	want(t, got[0], Fits, []string{"a1"})
	want(t, got[1], NoNodeFits, nil)
}

func TestTheClusterIsReadOnceAndOnlyWhereItMatters(t *testing.T) {
	s := newScene()
	s.add(t, boundClaim)
	_, actions := s.explain(t, fromFile(t, "one", mounts), fromFile(t, "two", mounts))
	var got []string
	for _, action := range actions {
		got = append(got, action.GetVerb()+" "+action.GetResource().Resource)
	}
	wanted := sets.New("list leases", "list namespaces", "list nodes", "list pods", "list poddisruptionbudgets", "list priorityclasses", "list persistentvolumeclaims", "list persistentvolumes")
	// Leases are listed for the zones' records, and for the leader's.
	if len(got) != len(wanted)+1 || !wanted.Equal(sets.New(got...)) {
		t.Errorf("sent %q, want %q", got, sets.List(wanted))
	}
}

func TestAFailedReadFailsTheCommand(t *testing.T) {
	config, err := setup.Defaults("a test")
	if err != nil {
		t.Fatal(err)
	}
	broken, client := errors.New("etcd is down"), fake.NewSimpleClientset(newScene().objects...)
	client.PrependReactor("list", "persistentvolumes", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, broken })
	subjects := []Subject{fromFile(t, "one", mounts), fromFile(t, "two", claimsGPU)}
	if _, err := Explain(t.Context(), reader.New(t.Context(), client, "records"), config, subjects, created); !errors.Is(err, broken) {
		t.Errorf("got %v, want %v", err, broken)
	}
	if slices.ContainsFunc(client.Actions(), func(a clienttesting.Action) bool { return a.Matches("list", "deviceclasses") }) {
		t.Error("it went on reading for the second pod")
	}
}
