package stock

import (
	"cmp"
	"context"
	"net"
	"path/filepath"
	"strconv"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// HubOptions describe a "flotilla up".
type HubOptions struct {
	// Binary is the flotilla program.
	Binary    string
	Namespace *Namespace
	// IP is where it listens: 127.0.0.1, or one end of a Link.
	IP string
	// DataDir is made inside the hub's directory if unset.
	DataDir string
	// Args are more flags for up.
	Args []string
}

// A Hub is the real binary running as a hub.
type Hub struct {
	// Process is replaced by each Start. Its Stop and Kill stop the hub.
	*Process
	// Config and Kube are an administrator's, with no rate limit, and dial inside the namespace.
	Config *rest.Config
	Kube   kubernetes.Interface

	DataDir, Kubeconfig, JoinKubeconfig string

	dir, listen string
	options     HubOptions
}

// StartHub returns once the hub says that it is ready. Its logs go in dir, which must exist.
func StartHub(ctx context.Context, dir string, options HubOptions) (*Hub, error) {
	port, err := FreePort(options.Namespace)
	if err != nil {
		return nil, err
	}
	data := cmp.Or(options.DataDir, filepath.Join(dir, "data"))
	h := &Hub{
		DataDir: data, Kubeconfig: filepath.Join(data, "admin.kubeconfig"), JoinKubeconfig: filepath.Join(data, "join.kubeconfig"),
		dir: dir, listen: net.JoinHostPort(cmp.Or(options.IP, "127.0.0.1"), strconv.Itoa(port)), options: options,
	}
	if err := h.Start(ctx); err != nil {
		return nil, err
	}
	return h, nil
}

// Start starts the hub again after Stop or Kill, on the same port and data.
func (h *Hub) Start(ctx context.Context) error {
	process, err := h.Flotilla("up", "--listen", h.listen).With(h.options.Args...).Start(h.dir)
	if err != nil {
		return err
	}
	h.Process = process
	if err = process.AwaitOutput(ctx, "flotilla is ready"); err == nil {
		err = h.connect()
	}
	if err != nil {
		process.Kill()
	}
	return err
}

func (h *Hub) connect() (err error) {
	if h.Config, err = clientcmd.BuildConfigFromFlags("", h.Kubeconfig); err != nil {
		return err
	}
	h.Config.QPS, h.Config.Dial = -1, h.options.Namespace.DialContext
	h.Kube, err = kubernetes.NewForConfig(h.Config)
	return err
}

// Flotilla returns a flotilla command that runs beside the hub, with its data directory.
func (h *Hub) Flotilla(args ...string) Command {
	return Command{Program: h.options.Binary, Args: args, Namespace: h.options.Namespace, Env: []string{"FLOTILLA_DATA_DIR=" + h.DataDir}}
}

// Join returns the command that joins a cluster which the hub can dial.
func (h *Hub) Join(name string, cluster *Cluster) Command {
	return h.Flotilla("join", name, "--member-kubeconfig", cluster.Kubeconfig)
}

// Agent returns the command that runs an agent beside the cluster, in its namespace.
func (h *Hub) Agent(name string, cluster *Cluster) Command {
	return Command{Program: h.options.Binary, Namespace: cluster.command.Namespace, Args: []string{
		"agent", "--join", h.JoinKubeconfig, "--name", name, "--member-kubeconfig", cluster.Kubeconfig,
	}}
}

// Kubectl returns stock kubectl as the hub's administrator.
func (h *Hub) Kubectl(args ...string) Command {
	return kubectl(h.options.Namespace, h.dir, h.Kubeconfig).With(args...)
}

// Helm returns stock Helm as the hub's administrator, with a home of its own.
func (h *Hub) Helm(args ...string) Command {
	home := filepath.Join(h.dir, "helm")
	helm := h.Kubectl(args...)
	helm.Program = "helm"
	helm.Env = append(helm.Env, "HELM_CACHE_HOME="+home, "HELM_CONFIG_HOME="+home, "HELM_DATA_HOME="+home)
	return helm
}
