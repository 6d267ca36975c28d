package localcluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// Options choose what runs. The zero value is the version in go.mod, with controllers.
type Options struct {
	// ServerDir holds another version's kube-apiserver and kube-controller-manager.
	ServerDir string
	// Etcd is the path of another etcd.
	Etcd string
	// APIServerFlags come after the defaults, and so override them.
	APIServerFlags []string
	// Env is added to the environment of etcd, the API server and the controller manager.
	Env []string
	// NoControllers leaves out the controller manager.
	NoControllers bool
	// NodeLifecycle adds the controllers that notice a lost node and remove its pods, within seconds.
	// Every node then needs a kubelet with a heartbeat.
	NodeLifecycle bool
	// DefaultTimers leaves those controllers the timers and rate limits of a real cluster, which take minutes.
	DefaultTimers bool
	// Progress hears of slow builds. Default: standard error.
	Progress io.Writer
}

// Cluster is a running control plane.
type Cluster struct {
	// Dir holds its data, credentials and logs, until Stop.
	Dir string
	// Kubeconfig, Config and Client are an administrator's.
	Kubeconfig string
	Config     *rest.Config
	Client     kubernetes.Interface

	opts                         Options
	mapper                       meta.ResettableRESTMapper
	apiServerCommand             []string
	etcd, apiServer, controllers *Process
}

// Start builds what is missing, and returns when the cluster accepts pods.
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	opts.Progress = cmp.Or[io.Writer](opts.Progress, os.Stderr)
	dir, err := os.MkdirTemp("", "zone-scheduler-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{Dir: dir, opts: opts}
	if err := c.start(ctx); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context) error {
	port := FreePort()
	if err := c.writeCredentials("https://127.0.0.1:" + port); err != nil {
		return err
	}
	server, err := c.locate(ctx, apiServer)
	if err != nil {
		return err
	}
	done, err := awaitTurnToStart()
	if err != nil {
		return err
	}
	defer done()
	etcdURL, err := c.startEtcd(ctx)
	if err != nil {
		return err
	}
	c.apiServerCommand = []string{server,
		"--etcd-servers=" + etcdURL, "--bind-address=127.0.0.1", "--secure-port=" + port,
		"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16",
		"--tls-cert-file=" + c.file("server.crt"), "--tls-private-key-file=" + c.file("server.key"),
		"--token-auth-file=" + c.file("tokens.csv"), "--authorization-mode=Node,RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + c.file("accounts.key"), "--service-account-signing-key-file=" + c.file("accounts.key"),
		// No kubelet would ever lift the not-ready taint.
		"--disable-admission-plugins=TaintNodesByCondition",
	}
	if c.opts.NodeLifecycle && !c.opts.DefaultTimers {
		c.apiServerCommand = append(c.apiServerCommand, shortTolerations...)
	}
	c.apiServerCommand = append(c.apiServerCommand, c.opts.APIServerFlags...)
	if err := c.StartAPIServer(ctx); err != nil || c.opts.NoControllers {
		return err
	}
	return c.startControllers(ctx)
}

// awaitTurnToStart lets three clusters of this checkout start at a time. When a dozen share
// two cores, their API servers spend minutes on time-outs and retries in place of seconds.
func awaitTurnToStart() (done func(), _ error) {
	root, err := Root()
	if err != nil {
		return nil, err
	}
	return lock(filepath.Join(root, "bin", fmt.Sprint("start-", mathrand.IntN(3), ".lock")))
}

func (c *Cluster) file(name string) string { return filepath.Join(c.Dir, name) }

func (c *Cluster) locate(ctx context.Context, program Program) (string, error) {
	switch {
	case program == etcd && c.opts.Etcd != "":
		return c.opts.Etcd, nil
	case program != etcd && c.opts.ServerDir != "":
		return filepath.Join(c.opts.ServerDir, program.name), nil
	}
	return program.Build(ctx, c.opts.Progress)
}

func (c *Cluster) writeCredentials(host string) error {
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return err
	}
	accountKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	token := rand.Text()
	for name, content := range map[string][]byte{
		"server.crt": certificate, "server.key": key, "accounts.key": accountKey, "tokens.csv": []byte(token + ",admin,admin,system:masters\n"),
	} {
		if err := os.WriteFile(c.file(name), content, 0o600); err != nil {
			return err
		}
	}
	c.Config = &rest.Config{Host: host, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: certificate}, QPS: -1, WarningHandler: rest.NoWarnings{}}
	fast := rest.CopyConfig(c.Config)
	fast.ContentType, fast.DisableCompression = runtime.ContentTypeProtobuf, true
	if c.Client, err = kubernetes.NewForConfig(fast); err != nil {
		return err
	}
	c.mapper = restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(c.Client.Discovery()))
	c.Kubeconfig, err = c.WriteKubeconfig(c.Config)
	return err
}

// WriteKubeconfig saves the host, CA and token of config in Dir, and returns the path.
func (c *Cluster) WriteKubeconfig(config *rest.Config) (string, error) {
	const name = "local"
	path := c.file("kubeconfig-" + rand.Text()[:8])
	return path, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}

func (c *Cluster) startEtcd(ctx context.Context) (url string, _ error) {
	path, err := c.locate(ctx, etcd)
	if err != nil {
		return "", err
	}
	url, peer := "http://127.0.0.1:"+FreePort(), "http://127.0.0.1:"+FreePort()
	c.etcd, err = startProcess(c.Dir, c.opts.Env, path, "--data-dir="+c.file("etcd"), "--unsafe-no-fsync", "--logger=zap", "--log-level=warn",
		"--listen-client-urls="+url, "--advertise-client-urls="+url,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)
	return url, err
}

// KillAPIServer ends the API server without warning. Its data stays in etcd.
func (c *Cluster) KillAPIServer() { c.apiServer.Kill() }

// StartAPIServer brings the API server back after KillAPIServer, at the same address. flags override its earlier ones.
func (c *Cluster) StartAPIServer(ctx context.Context, flags ...string) error {
	for tries := 1; ; tries++ {
		err := c.runAPIServer(ctx, flags)
		// It exits if a step of its start takes too long, which a busy machine can cause. Its kubelet would restart it.
		if err == nil || tries == 3 || c.apiServer == nil || !failedHook.MatchString(c.apiServer.Log()) {
			return err
		}
	}
}

var failedHook = regexp.MustCompile(`PostStartHook ".*" failed`)

func (c *Cluster) runAPIServer(ctx context.Context, flags []string) (err error) {
	if c.apiServer, err = startProcess(c.Dir, c.opts.Env, c.apiServerCommand[0], slices.Concat(c.apiServerCommand[1:], flags)...); err != nil {
		return err
	}
	return c.apiServer.Await(ctx, func(ctx context.Context) error {
		if code, exited := c.etcd.ExitCode(); exited {
			return fmt.Errorf("etcd exited with status %d:\n%s", code, c.etcd.LogTail())
		}
		if _, err := c.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{}); err != nil {
			return err
		}
		return c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}

// Stop ends the control plane and removes Dir.
func (c *Cluster) Stop() {
	for _, process := range []*Process{c.controllers, c.apiServer, c.etcd} {
		if process != nil {
			process.Kill()
		}
	}
	_ = os.RemoveAll(c.Dir) // What is left is in the system's temporary directory.
}

// ServerPIDs returns those of the API server and etcd.
func (c *Cluster) ServerPIDs() []int { return []int{c.apiServer.PID(), c.etcd.PID()} }
