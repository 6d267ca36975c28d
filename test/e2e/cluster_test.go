//go:build e2e

// Package e2e runs the image and its pods under a real kubelet, containerd and runc. Start it with `make e2e`.
package e2e

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

// These addresses exist only in the sandbox's own network.
const (
	nodeIP    = "192.0.2.1"
	serviceIP = "10.96.0.1"
)

func env(t *testing.T, name string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		t.Fatalf("%s is not set: run make e2e", name)
	}
	return value
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
	return string(output)
}

func writeFile(f *fixture.Fixture, name, content string) string {
	f.T.Helper()
	path := filepath.Join(f.Cluster.Dir, name)
	f.Must(os.MkdirAll(filepath.Dir(path), 0o700))
	f.Must(os.WriteFile(path, []byte(content), 0o600))
	return path
}

// daemon runs a program until the test ends.
func daemon(f *fixture.Fixture, path string, args ...string) *localcluster.Process {
	f.T.Helper()
	process, err := localcluster.StartProcess(f.Cluster.Dir, path, args...)
	f.Must(err)
	f.T.Cleanup(func() {
		process.Kill()
		if f.T.Failed() {
			f.T.Logf("the end of the log of %s:\n%s", path, process.LogTail())
		}
	})
	return process
}

// startControlPlane includes the default scheduler, and is reachable from pods as in any cluster.
func startControlPlane(t *testing.T) *fixture.Fixture {
	env(t, "IN_SANDBOX") // Elsewhere this would change the host's network, and a kubelet its sysctls.
	for _, address := range []string{nodeIP, serviceIP} {
		run(t, "busybox", "ip", "address", "add", address+"/32", "dev", "lo")
	}
	dir := env(t, "SERVER_DIR")
	f := fixture.NewCluster(t, localcluster.Options{ServerDir: dir, NoControllers: true})
	common := []string{"--kubeconfig=" + f.Cluster.Kubeconfig, "--secure-port=0"}
	daemon(f, filepath.Join(dir, "kube-scheduler"), common...)
	daemon(f, filepath.Join(dir, "kube-controller-manager"), append(common, "--leader-elect=false", "--root-ca-file="+serveServiceIP(f),
		"--controllers=deployment,replicaset,serviceaccount,root-ca-cert-publisher,garbagecollector,disruption")...)
	return f
}

// serveServiceIP stands in for kube-proxy, and returns the file of the CA that pods must trust.
func serveServiceIP(f *fixture.Fixture) string {
	certificate, key, err := cert.GenerateSelfSignedCertKey(serviceIP, nil, nil)
	f.Must(err)
	pair, err := tls.X509KeyPair(certificate, key)
	f.Must(err)
	target, err := url.Parse(f.Cluster.Config.Host)
	f.Must(err)
	// Anonymous, so that each request keeps its pod's own token.
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(f.Cluster.Config))
	f.Must(err)
	listener, err := net.Listen("tcp", serviceIP+":443")
	f.Must(err)
	quiet := log.New(io.Discard, "", 0)
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, Transport: transport, FlushInterval: -1, ErrorLog: quiet}
	server := &httptest.Server{
		Listener: listener, EnableHTTP2: true, TLS: &tls.Config{Certificates: []tls.Certificate{pair}}, Config: &http.Server{Handler: proxy, ErrorLog: quiet},
	}
	server.StartTLS()
	f.T.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return writeFile(f, "service-ca.crt", string(certificate))
}
