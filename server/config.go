// Package server runs one Kubernetes control plane in this process: the hub, or
// a sandbox.
//
// Storage, validation, defaulting, RBAC and admission are kube-apiserver's own.
// But no pod runs behind either kind of plane, so nothing here dials a Service
// or a node, and a hub leaves to its members all admission that depends on a
// member's state.
//
// Any number of planes can share a process. No failure of a plane exits the process.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"

	"github.com/flotilla-sh/flotilla/server/pki"
	"github.com/flotilla-sh/flotilla/storage"
)

// Role says what a plane is for.
type Role int

const (
	// Hub holds objects that are meant for other clusters.
	Hub Role = iota
	// Sandbox is a member cluster whose nodes are simulated.
	Sandbox
)

// HubServiceCIDRs are the ranges of the hub's cluster IPs.
const HubServiceCIDRs = "10.96.0.0/16,fd00:10:96::/112"

// Config describes a plane.
type Config struct {
	// Name appears in logs and errors.
	Name string
	Role Role
	// Store must stay open until the plane is closed.
	Store     *storage.Store
	Authority *pki.Authority
	// Listener is closed with the plane, or when Start fails. Connections wait
	// in its backlog until the plane is ready.
	Listener net.Listener
	// Hosts are names and addresses for the serving certificate, which always
	// covers loopback and the address that a client connected to.
	Hosts []string
	// ServiceCIDR is a range for cluster IPs, or one of each family with a comma
	// between. Unset means HubServiceCIDRs.
	ServiceCIDR string

	// Admission runs after the built-in plugins, before policies and webhooks.
	Admission []admission.Interface
	// Confine wraps each authenticated request before impersonation, and so sees its real user.
	Confine func(next http.Handler) http.Handler
	// RenewalPath, if set, is the one path at which a client certificate that has expired is accepted.
	RenewalPath string
	// Intercept sees each request once its user is known (impersonation
	// included), before authorization, the timeout and the in-flight limit. A
	// request's context ends when the plane closes.
	Intercept func(next http.Handler) http.Handler
	// PodLog, if set, answers the authorized requests for pods' logs, which are otherwise refused.
	PodLog http.HandlerFunc
	// Propagated reports whether a ServiceAccount is meant for other clusters.
	// The plane neither issues nor accepts tokens for one that is. Unset means
	// none is.
	Propagated func(context.Context, *corev1.ServiceAccount) bool
	// OwnershipRanks ranks the resources whose objects have owners; those not listed
	// have rank 0. The garbage collector first reads them in that order, since it
	// fetches every owner that it has not seen yet.
	OwnershipRanks map[schema.GroupResource]int
	// Packed are custom resources that come in thousands and have few watchers. They
	// are cached as JSON, which each watcher decodes, and can have no selectable fields.
	Packed []schema.GroupResource
	// Unreadable is called with the cause when a CRD's stored objects can no longer be
	// read in one of its versions, and with nil when they can again. It must not block.
	// Unset means that the cause is logged.
	Unreadable func(crd metav1.Object, cause error)

	// Metrics are served on /metrics beside Kubernetes' own.
	Metrics prometheus.Gatherer

	Log logr.Logger
}

// serviceRanges returns the first range and the second, which may be empty.
func (c Config) serviceRanges() (ranges [2]net.IPNet, err error) {
	for i, cidr := range strings.SplitN(cmp.Or(c.ServiceCIDR, HubServiceCIDRs), ",", len(ranges)) {
		_, network, err := net.ParseCIDR(strings.TrimSpace(cidr))
		if err != nil {
			return ranges, fmt.Errorf("%q is not a Service range: give one like 10.97.0.0/16", cidr)
		}
		if ones, bits := network.Mask.Size(); bits-ones < 3 {
			return ranges, fmt.Errorf("the Service range %s is too small: give one of at least 8 addresses", network)
		}
		ranges[i] = *network
	}
	if len(ranges[0].IP) == len(ranges[1].IP) {
		return ranges, errors.New("the two Service ranges are of one family: give one for IPv4 and one for IPv6")
	}
	return ranges, nil
}
