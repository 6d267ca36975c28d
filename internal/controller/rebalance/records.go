package rebalance

import (
	"context"
	"encoding/json"
	"fmt"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/klog/v2"

	"github.com/zone-scheduler/zone-scheduler/internal/cluster"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
)

// RecordLabel marks the Leases that store a workload's evictionState, as JSON in the annotation of the same name. See docs/reference.md.
const RecordLabel = settings.Prefix + "homecoming"

// recordFormat is the label's value. A release ignores records of any other.
const recordFormat = "v1"

type record struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	evictionState
}

// records stores each evictionState in a Lease. Otherwise a leader that keeps restarting would forget back-offs, and evict each time.
type records struct {
	leases coordinationclient.LeaseInterface
	// stored is what each workload's Lease is known to hold. It is "" after a write that failed.
	stored map[cluster.Key]string
}

func recordName(key cluster.Key) string { return "homecoming-" + string(key.UID) }

func decodeRecord(text string) (cluster.Key, evictionState, error) {
	var r record
	err := json.Unmarshal([]byte(text), &r)
	return cluster.Key{Namespace: r.Namespace, Name: r.Name, UID: r.UID}, r.evictionState, err
}

func (r *records) load(ctx context.Context) (map[cluster.Key]evictionState, error) {
	list, err := r.leases.List(ctx, metav1.ListOptions{LabelSelector: RecordLabel + "=" + recordFormat})
	if err != nil {
		return nil, fmt.Errorf("listing the records of earlier evictions: %w", err)
	}
	states := map[cluster.Key]evictionState{}
	for _, lease := range list.Items {
		text := lease.Annotations[RecordLabel]
		key, state, err := decodeRecord(text)
		if err != nil || recordName(key) != lease.Name {
			klog.FromContext(ctx).Error(err, "Ignoring a damaged record of evictions", "lease", klog.KObj(&lease))
			continue
		}
		states[key], r.stored[key] = state, text
	}
	return states, nil
}

// save writes only what has changed. Only the leader writes these Leases, so it may replace whatever version is there.
func (r *records) save(ctx context.Context, key cluster.Key, state evictionState) error {
	encoded, err := json.Marshal(record{key.Namespace, key.Name, key.UID, state})
	if err != nil || r.stored[key] == string(encoded) {
		return err
	}
	r.stored[key] = ""
	meta := metav1.ObjectMeta{Name: recordName(key), Labels: map[string]string{RecordLabel: recordFormat}, Annotations: map[string]string{RecordLabel: string(encoded)}}
	lease, err := r.leases.Get(ctx, meta.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = r.leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: meta}, metav1.CreateOptions{})
	} else if err == nil {
		lease.Labels, lease.Annotations = labels.Merge(lease.Labels, meta.Labels), labels.Merge(lease.Annotations, meta.Annotations)
		_, err = r.leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	if err == nil {
		r.stored[key] = string(encoded)
	}
	return err
}

func (r *records) remove(ctx context.Context, key cluster.Key) error {
	if _, exists := r.stored[key]; !exists {
		return nil
	}
	if err := r.leases.Delete(ctx, recordName(key), metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	delete(r.stored, key)
	return nil
}
