package localcluster

import (
	"context"
	"slices"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
)

// Scheduler is a running zone-scheduler or kube-scheduler.
type Scheduler struct {
	*Process
	// Address is the host and port of its health and metrics endpoints.
	Address  string
	endpoint rest.Interface
}

// StartScheduler runs the binary at path as the cluster's administrator, with
// open metrics and profiles on loopback. flags override these defaults.
func (c *Cluster) StartScheduler(path string, flags ...string) (*Scheduler, error) {
	port := FreePort()
	client, err := discovery.NewDiscoveryClientForConfig(&rest.Config{Host: "https://127.0.0.1:" + port, TLSClientConfig: c.Config.TLSClientConfig, QPS: -1})
	if err != nil {
		return nil, err
	}
	process, err := StartProcess(c.Dir, path, slices.Concat([]string{
		"--kubeconfig=" + c.Kubeconfig, "--bind-address=127.0.0.1", "--secure-port=" + port,
		"--tls-cert-file=" + c.file("server.crt"), "--tls-private-key-file=" + c.file("server.key"),
		"--authorization-always-allow-paths=/healthz,/readyz,/livez,/metrics,/debug/*",
	}, flags)...)
	return &Scheduler{Process: process, Address: "127.0.0.1:" + port, endpoint: client.RESTClient()}, err
}

// Get fetches one of the scheduler's endpoints, such as /readyz.
func (s *Scheduler) Get(ctx context.Context, uri string) ([]byte, error) {
	return s.endpoint.Get().RequestURI(uri).SetHeader("Accept", "text/plain, */*").DoRaw(ctx)
}

// AwaitReady returns when the scheduler's caches have synced.
func (s *Scheduler) AwaitReady(ctx context.Context) error {
	return s.Await(ctx, func(ctx context.Context) error {
		_, err := s.Get(ctx, "/readyz")
		return err
	})
}
