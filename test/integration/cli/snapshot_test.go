package cli

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/zone-scheduler/zone-scheduler/internal/cli/reader"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func TestSnapshotNamesWhatItLacks(t *testing.T) {
	f := fixture.NewBareCluster(t)
	read := func(client kubernetes.Interface) *reader.Cluster {
		s := reader.New(f.Ctx, client, f.Namespace)
		f.Must(s.ReadAll(f.Ctx, nil))
		return s
	}
	wantGap := func(s *reader.Cluster, resource string, cause reader.Cause) {
		t.Helper()
		if gap := s.Gap(resource); (gap == nil) != (cause == "") || gap != nil && gap.Cause != cause {
			t.Errorf("%s: got the gap %v, want %q", resource, gap, cause)
		}
	}
	f.AddZones("a", "b")
	f.AddPod("web", sample.OnNode("a1"), sample.CPU("1"), sample.Reads(sample.Zone))
	live := read(f.Client)
	wantGap(live, reader.PodGroups.Resource(), reader.NotServed)
	wantGap(live, reader.Volumes.Resource(), "")

	dir := t.TempDir()
	dump(f, dir, "nodes", "pods")
	client, err := reader.ReadDump(f.Ctx, []string{dir}, nil, reader.DumpOptions{})
	f.Must(err)
	dumped := read(client)
	wantGap(dumped, reader.Volumes.Resource(), reader.NotDumped)
	if diff := cmp.Diff(reader.Pods.In(live)[0].Spec, reader.Pods.In(dumped)[0].Spec); diff != "" {
		t.Errorf("a pod differs in a dump:\n%s", diff)
	}

	const moreThanAPage = 510
	f.InstallPodGroups()
	f.Parallel(moreThanAPage, func(i int) error {
		return f.Client.Discovery().RESTClient().Post().AbsPath("/apis/scheduling.x-k8s.io/v1alpha1/namespaces", f.Namespace, "podgroups").
			Body(fmt.Appendf(nil, `{"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": "run-%d"}, "spec": {"minMember": 2}}`, i)).Do(f.Ctx).Error()
	})
	if groups := reader.PodGroups.In(read(f.Client)); len(groups) != moreThanAPage || groups[0].Spec.MinMember != 2 {
		t.Errorf("got %d PodGroups", len(groups))
	}

	grant(f, "ClusterRoleBinding", "list", "nodes")
	config := rest.CopyConfig(f.Cluster.Config)
	config.Impersonate.UserName = f.Namespace
	limited := read(kubernetes.NewForConfigOrDie(config))
	wantGap(limited, reader.Nodes.Resource(), "")
	wantGap(limited, reader.Pods.Resource(), reader.Forbidden)
	wantGap(limited, reader.PodGroups.Resource(), reader.Forbidden)
}
