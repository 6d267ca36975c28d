package reader

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/kubernetes"

	"github.com/zone-scheduler/zone-scheduler/internal/upstream"
)

// MatchServer sets the process's feature gates as the scheduler does for this API server.
// It must come before a config is read, whose default plugins depend on them.
func MatchServer(client kubernetes.Interface) error {
	info, err := client.Discovery().ServerVersion()
	if apierrors.IsForbidden(err) {
		return nil // The newest version is the best guess.
	} else if err != nil {
		return Denied(err, "get the API server's version")
	}
	server, err := upstream.EffectiveVersion(info)
	if err != nil {
		return err
	}
	emulation, needed := upstream.EmulationFor(server)
	if !needed {
		return nil
	}
	gates := utilfeature.DefaultMutableFeatureGate
	if err = gates.SetEmulationVersion(emulation.Version); err == nil {
		err = gates.Set(emulation.Gates)
	}
	if err != nil {
		return fmt.Errorf("adapting to Kubernetes %s: %w", server, err)
	}
	return nil
}
