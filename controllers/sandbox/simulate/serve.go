package simulate

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

// podResponse is what every simulated pod sends, on every port.
type podResponse struct {
	Simulated bool   `json:"simulated"`
	Cluster   string `json:"cluster"`
	Namespace string `json:"namespace"`
	Pod       string `json:"pod"`
	Port      uint16 `json:"port"`
	Host      string `json:"host"`
	Path      string `json:"path"`
}

// DialPod connects to the running pod at address, without leaving the process.
func (k *Kubelet) DialPod(ctx context.Context, address string) (net.Conn, error) {
	target, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, fmt.Errorf("a simulated pod is reached by its IP address and port: %w", err)
	}
	if k.podAt(target) == nil {
		return nil, refused(target)
	}
	ours, theirs := net.Pipe()
	select {
	case k.pipes.conns <- podConn{theirs, target}:
		return ours, nil
	case <-k.pipes.closed:
		return nil, refused(target)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// refused looks like a real failure to connect, after which callers may safely retry elsewhere.
func refused(target netip.AddrPort) error {
	return &net.OpError{Op: "dial", Net: "tcp", Addr: net.TCPAddrFromAddrPort(target),
		Err: fmt.Errorf("no simulated pod runs there: %w", syscall.ECONNREFUSED)}
}

func (k *Kubelet) podAt(target netip.AddrPort) *corev1.Pod {
	var pod *corev1.Pod
	if name, ok := k.addresses.holder(target.Addr()); ok {
		pod, _ = k.pods.Pods(name.Namespace).Get(name.Name) // nil if it has just gone
	} else {
		pod = k.hostNetworkPodAt(target)
	}
	if pod == nil || !slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Running != nil }) {
		return nil
	}
	if state, _ := k.nodeState(pod.Spec.NodeName); !state.running {
		return nil
	}
	return pod
}

// hostNetworkPodAt picks among pods that share their node's address, preferring
// one that declares the port.
func (k *Kubelet) hostNetworkPodAt(target netip.AddrPort) *corev1.Pod {
	var found *corev1.Pod
	for _, object := range k.podIndex.List() {
		pod := object.(*corev1.Pod)
		if !pod.Spec.HostNetwork || podutil.IsPodTerminal(pod) || pod.Status.PodIP != target.Addr().String() {
			continue
		}
		for _, container := range pod.Spec.Containers {
			if slices.ContainsFunc(container.Ports, func(p corev1.ContainerPort) bool { return p.ContainerPort == int32(target.Port()) }) {
				return pod
			}
		}
		if found == nil || pod.UID < found.UID {
			found = pod
		}
	}
	return found
}

// servePods answers the connections of DialPod until ctx ends.
func (k *Kubelet) servePods(ctx context.Context) {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	server := &http.Server{Handler: http.HandlerFunc(k.serveAsPod), Protocols: &protocols, ErrorLog: log.New(io.Discard, "", 0)}
	context.AfterFunc(ctx, func() { _ = server.Close() }) // pipes cannot fail to close
	_ = server.Serve(k.pipes)                             // it ends only by Close
}

func (k *Kubelet) serveAsPod(w http.ResponseWriter, r *http.Request) {
	target := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr).AddrPort()
	pod := k.podAt(target)
	if pod == nil {
		// A kept-alive connection must not outlive its pod.
		panic(http.ErrAbortHandler)
	}
	// A pipe has no buffer, so a client may not read until it has written everything.
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(podResponse{
		Simulated: true, Cluster: k.Cluster, Namespace: pod.Namespace, Pod: pod.Name,
		Port: target.Port(), Host: r.Host, Path: r.URL.Path,
	})
}

// podConn is the pod's end of a connection.
type podConn struct {
	net.Conn
	target netip.AddrPort
}

func (c podConn) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(c.target) }

type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newPipeListener() *pipeListener {
	return &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *pipeListener) Addr() net.Addr { return &net.TCPAddr{} }
