//go:build install

package install

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

// hangBindings has every Binding wait 10 seconds for a webhook, whose failure is then ignored.
func hangBindings(f *fixture.Fixture) (timedOut *atomic.Int32, remove func()) {
	timedOut = new(atomic.Int32)
	webhook := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // The server notices that a client has gone only after this.
		<-r.Context().Done()
		timedOut.Add(1)
	}))
	webhook.Config.ErrorLog = log.New(io.Discard, "", 0)
	webhook.StartTLS()
	f.T.Cleanup(func() { webhook.CloseClientConnections(); webhook.Close() })
	authority := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: webhook.Certificate().Raw}))
	f.Apply(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: hangs}, webhooks: [{
  name: hangs.example.com, clientConfig: {url: %q, caBundle: %q}, failurePolicy: Ignore, timeoutSeconds: 10, sideEffects: None, admissionReviewVersions: [v1],
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding]}]}]}`, webhook.URL, authority))
	return timedOut, func() {
		f.Must(f.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Delete(f.Ctx, "hangs", metav1.DeleteOptions{}))
	}
}

// It is not parallel: it overloads the API server on purpose, and other tests would add to that.
func TestSlowBindingsNeverCostTheLease(t *testing.T) {
	for title, c := range map[string]struct {
		values      string
		serverFlags []string
		// timeOuts is three rounds of the Bindings that the server runs at once.
		timeOuts int32
	}{
		"the bound alone, at default limits": {"flowSchema: {enabled: false}", nil, 3 * 128},
		"the FlowSchema, on a small server":  {"", []string{"--max-requests-inflight=40", "--max-mutating-requests-inflight=20"}, 3 * 25},
	} {
		t.Run(title, func(t *testing.T) {
			const pods = 2000
			f := fixture.NewBareCluster(t, c.serverFlags...)
			nodes := make([]*v1.Node, 20)
			for i := range nodes {
				nodes[i] = sample.Node(fmt.Sprint("n", i), "a")
			}
			f.AddNodes(nodes...)
			in := install(f, c.values)
			timedOut, removeWebhook := hangBindings(f)
			f.AddPods("p", pods)
			leader := in.start()
			await := func(what string, check func() error) {
				f.Eventually(what, func() error {
					if code, exited := leader.ExitCode(); exited {
						t.Fatalf("the leader exited with status %d", code)
					}
					return check()
				})
			}
			await("Bindings to time out", func() error {
				if timedOut.Load() < c.timeOuts {
					return fmt.Errorf("%d have", timedOut.Load())
				}
				return nil
			})
			removeWebhook()
			await("every pod to be bound", func() error {
				left, err := f.Pods().List(f.Ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=", ResourceVersion: "0"})
				if err == nil && len(left.Items) > 0 {
					err = fmt.Errorf("%d are left", len(left.Items))
				}
				return err
			})
			if leader.logged("Failed to update lease") == nil || leader.logged("Error retrieving lease lock") == nil {
				t.Error("a renewal of the lease failed")
			}
		})
	}
}

func TestServerRenewsTheLeaseAtItsOwnPriority(t *testing.T) {
	f := fixture.New(t)
	install(f, "").start()
	f.Eventually("a renewal to be classified", func() error {
		metrics, err := f.Cluster.Metrics(f.Ctx)
		f.Must(err)
		met, err := metrics.Sum("apiserver_flowcontrol_dispatched_requests_total", "flow_schema="+name+"-leader-election", "priority_level=leader-election")
		if err == nil && met == 0 {
			err = fmt.Errorf("none has met the FlowSchema of %s", name)
		}
		return err
	})
}
