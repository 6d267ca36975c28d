package rebalance

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
)

// storedRecord is in users' clusters, so every later release must read it.
const storedRecord = `{"namespace":"shop","name":"web","uid":"u1",` +
	`"trip":{"pod":"web-0","uid":"u2","node":"c1","story":"from a to c","home":"c//","atHome":1,"away":3,"graceSeconds":30},` +
	`"arrived":"2030-01-01T00:00:00Z","stillAway":3,"homes":{"c//":1},"rests":2,"restsUntil":"2030-01-01T00:05:00Z"}`

func TestTheRecordsFormat(t *testing.T) {
	client := fake.NewSimpleClientset(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Namespace: "records", Name: "homecoming-u1",
		Labels: map[string]string{"zone-scheduler.io/homecoming": "v1"}, Annotations: map[string]string{"zone-scheduler.io/homecoming": storedRecord},
	}})
	r, key := records{leases: client.CoordinationV1().Leases("records"), stored: map[cluster.Key]string{}}, cluster.Key{Namespace: "shop", Name: "web", UID: "u1"}
	states, err := r.load(t.Context())
	if state := states[key]; err != nil || state.InFlight == nil || state.InFlight.Node != "c1" || !state.BackoffUntil.Equal(epoch.Add(5*time.Minute)) {
		t.Fatalf("read %+v: %v", states, err)
	}
	// A save that sends nothing shows that no field was lost.
	if err := r.save(t.Context(), key, states[key]); err != nil || len(client.Actions()) != 1 {
		t.Errorf("it would be written as %s: %v", r.stored[key], err)
	}
}
