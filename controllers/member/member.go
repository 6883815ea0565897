// Package member tracks the health of each member, and is the one way to reach it.
//
// Direct, tunnelled or sandbox, a member is a set of clients and a dialer for
// its pods. Each has goroutines and connections of its own, so a slow one
// delays only itself. This package is the only writer of a FederatedCluster's
// status, and writes it only when a fact has changed.
package member

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"

	"github.com/flotilla-sh/flotilla/controllers/member/inventory"
)

// Member is one session with a joined, reachable cluster.
type Member struct {
	Name string
	// UID is that of the FederatedCluster. Incarnation changes when the member is replaced, too; see health.Incarnation.
	UID, Incarnation types.UID
	// The clients have no rate limit and no timeout. They share the member's connections, and its limit on the size of a reply.
	Metadata metadata.Interface
	Kube     kubernetes.Interface
	Dynamic  dynamic.Interface
	// Interrupted reports whether a probe has failed. The member then turns not Ready, or gets a new session.
	Interrupted func() bool
	// APIRevision changes with the member's version, and with its CRD of that name. It is empty while either is not known.
	APIRevision func(crd string) string

	// ctx ends with the session.
	ctx       context.Context
	cancel    context.CancelFunc
	monitor   *monitor
	inventory *inventory.Inventory
}

// Pods returns the namespace's pods that have not finished, which callers must not change. Only name, labels,
// owners, deletionTimestamp, nodeName, total requests (as one container's), phase and the PodScheduled
// condition are kept. current is false until they have been listed, and while their watch fails.
func (m *Member) Pods(namespace string) (pods []*corev1.Pod, current bool) {
	return m.inventory.Pods(namespace)
}
