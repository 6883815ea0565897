package stock

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/flotilla-sh/flotilla/server/pki"
)

// ServerName is a DNS name in every cluster's serving certificate. It resolves nowhere.
const ServerName = "api.stock.test"

// ClusterOptions describe a cluster. The zero value runs on loopback with an etcd of its own.
type ClusterOptions struct {
	Namespace *Namespace
	// IP is where it listens and its kubeconfigs point: 127.0.0.1, or one end of a Link.
	IP string
	// Etcd, which must run in the same namespace, is shared if set.
	Etcd *Etcd
	// ServiceCIDR is 10.0.0.0/16 if unset.
	ServiceCIDR string
	// Oldest runs the programs of Kubernetes 1.20, whose names on PATH end in "-1.20".
	Oldest bool
	// Args are more flags for kube-apiserver.
	Args []string
}

// A Cluster is a stock kube-apiserver with RBAC. It has no controllers until StartControllers.
type Cluster struct {
	// APIServer is replaced by each Start.
	APIServer *Process
	// Config and Kube are an administrator's, with no rate limit, and dial inside the namespace.
	Config *rest.Config
	Kube   kubernetes.Interface
	// Kubeconfig and TokenKubeconfig are an administrator's files, by client certificate and by Token.
	Kubeconfig, TokenKubeconfig, Token string

	dir     string
	oldest  bool
	command Command
	others  []*Process
}

// StartCluster returns once the API server is ready. Its files go in dir, which must exist.
func StartCluster(ctx context.Context, dir string, options ClusterOptions) (_ *Cluster, err error) {
	c := &Cluster{dir: dir, oldest: options.Oldest, Token: rand.Text(), Kubeconfig: filepath.Join(dir, "certificate.kubeconfig"), TokenKubeconfig: filepath.Join(dir, "token.kubeconfig")}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	etcd := options.Etcd
	if etcd == nil {
		if etcd, err = StartEtcd(ctx, dir, options.Namespace); err != nil {
			return nil, err
		}
		c.others = append(c.others, etcd.Process)
	}
	port, err := FreePort(options.Namespace)
	if err != nil {
		return nil, err
	}
	ip := cmp.Or(options.IP, "127.0.0.1")
	services, err := netip.ParsePrefix(cmp.Or(options.ServiceCIDR, "10.0.0.0/16"))
	if err != nil {
		return nil, err
	}
	if err := c.writeCredentials(ip, port, services); err != nil {
		return nil, err
	}
	c.Config.Dial = options.Namespace.DialContext
	if c.Kube, err = kubernetes.NewForConfig(c.Config); err != nil {
		return nil, err
	}
	c.command = Command{Program: c.program("kube-apiserver"), Namespace: options.Namespace, Args: append([]string{
		"--etcd-servers", etcd.URL, "--etcd-prefix", "/" + rand.Text(),
		"--bind-address", ip, "--secure-port", strconv.Itoa(port),
		// Nothing dials this address; without one the API server looks for a default route.
		"--advertise-address", "192.0.2.1", "--endpoint-reconciler-type", "none",
		"--service-cluster-ip-range", services.String(),
		"--tls-cert-file", c.path("serving.crt"), "--tls-private-key-file", c.path("serving.key"),
		"--client-ca-file", c.path("clients.crt"), "--token-auth-file", c.path("tokens.csv"), "--authorization-mode", "RBAC",
		"--service-account-issuer", "https://" + ServerName,
		"--service-account-key-file", c.path("accounts.key"), "--service-account-signing-key-file", c.path("accounts.key"),
		"--allow-privileged",
	}, options.Args...)}
	return c, c.Start(ctx)
}

func (c *Cluster) program(name string) string {
	if c.oldest {
		return name + "-1.20"
	}
	return name
}

func (c *Cluster) path(name string) string { return filepath.Join(c.dir, name) }

func (c *Cluster) writeCredentials(ip string, port int, services netip.Prefix) error {
	clients, err := pki.Open(c.path("pki"))
	if err != nil {
		return err
	}
	admin, err := clients.IssueClient("admin", []string{"system:masters"}, pki.Forever)
	if err != nil {
		return err
	}
	// Pods know the API server by the first address of the Services' range.
	serving, servingKey, err := certutil.GenerateSelfSignedCertKey(ip, []net.IP{services.Addr().Next().AsSlice()}, []string{ServerName})
	if err != nil {
		return err
	}
	accountsKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	for name, content := range map[string][]byte{
		"clients.crt": clients.CertPEM(), "serving.crt": serving, "serving.key": servingKey, "accounts.key": accountsKey,
		"admin.crt": admin.CertPEM, "admin.key": admin.KeyPEM, "tokens.csv": []byte(c.Token + ",token-admin,1,system:masters\n"),
	} {
		if err := os.WriteFile(c.path(name), content, 0o600); err != nil {
			return err
		}
	}

	c.Config = &rest.Config{
		Host: "https://" + net.JoinHostPort(ip, strconv.Itoa(port)), QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: serving, CertData: admin.CertPEM, KeyData: admin.KeyPEM},
	}
	for path, user := range map[string]*clientcmdapi.AuthInfo{
		c.Kubeconfig:      {ClientCertificateData: admin.CertPEM, ClientKeyData: admin.KeyPEM},
		c.TokenKubeconfig: {Token: c.Token},
	} {
		if err := clientcmd.WriteToFile(clientcmdapi.Config{
			Clusters:       map[string]*clientcmdapi.Cluster{"stock": {Server: c.Config.Host, CertificateAuthorityData: serving}},
			AuthInfos:      map[string]*clientcmdapi.AuthInfo{"stock": user},
			Contexts:       map[string]*clientcmdapi.Context{"stock": {Cluster: "stock", AuthInfo: "stock"}},
			CurrentContext: "stock",
		}, path); err != nil {
			return err
		}
	}
	return nil
}

// Start starts the API server again after Stop, on the same port and data.
func (c *Cluster) Start(ctx context.Context) error {
	process, err := c.command.Start(c.dir)
	if err != nil {
		return err
	}
	c.APIServer = process
	return process.Await(ctx, func(ctx context.Context) error {
		// The system namespaces appear a moment after /readyz passes.
		for _, path := range []string{"/readyz", "/api/v1/namespaces/kube-system", "/api/v1/namespaces/default"} {
			if err := c.Kube.CoreV1().RESTClient().Get().AbsPath(path).MaxRetries(0).Do(ctx).Error(); err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
		}
		return nil
	})
}

// Restart starts the API server anew with more flags, which beat those that it had.
func (c *Cluster) Restart(ctx context.Context, args ...string) error {
	c.Stop()
	c.command = c.command.With(args...)
	return c.Start(ctx)
}

// Stop kills the API server, as a crash would.
func (c *Cluster) Stop() {
	if c.APIServer != nil {
		c.APIServer.Kill()
	}
}

// StartControllers runs kube-controller-manager with only the named controllers,
// such as "namespace" and "serviceaccount-token", or with "*". It does not wait for them.
func (c *Cluster) StartControllers(names ...string) error {
	command := c.controllerManager()
	if c.oldest {
		command = command.With("--port", "0") // It would serve plain HTTP on every address.
	}
	for _, name := range names {
		command = command.With("--controllers", name)
	}
	process, err := command.Start(c.dir)
	if err == nil {
		c.others = append(c.others, process)
	}
	return err
}

func (c *Cluster) controllerManager() Command {
	return Command{Program: c.program("kube-controller-manager"), Namespace: c.command.Namespace, Args: []string{
		"--kubeconfig", c.Kubeconfig, "--leader-elect=false", "--secure-port", "0",
		"--service-account-private-key-file", c.path("accounts.key"), "--root-ca-file", c.path("serving.crt"),
		"--flex-volume-plugin-dir", c.path("volume-plugins"),
	}}
}

// Close kills everything that the cluster started.
func (c *Cluster) Close() {
	c.Stop()
	for _, process := range c.others {
		process.Kill()
	}
}

// Kubectl returns stock kubectl as the cluster's administrator.
func (c *Cluster) Kubectl(args ...string) Command {
	return kubectl(c.command.Namespace, c.dir, c.Kubeconfig).With(args...)
}

func kubectl(namespace *Namespace, dir, kubeconfig string) Command {
	return Command{Program: "kubectl", Namespace: namespace, Env: []string{
		"KUBECONFIG=" + kubeconfig, "KUBECACHEDIR=" + filepath.Join(dir, "kubectl-cache"), "KUBERC=off",
	}}
}
