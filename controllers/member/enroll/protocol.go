// Package enroll is the hub's server for agents.
//
// A join token can register a new member, or replace the one that it was made
// for, and do nothing else. Registering gives a certificate that names the
// member's incarnation, and so ends when the member is unjoined or replaced; that
// can hold the member's tunnel and renew itself, and do nothing else. Neither
// limit depends on RBAC, so no role binding can widen them.
package enroll

import (
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/flotilla-sh/flotilla/controllers/member/access"
)

// The hub's routes for agents. Errors are Kubernetes Status objects; Gone means that the member has been unjoined or replaced.
const (
	// RegisterPath takes a Request from a join token. With ?dryRun=All it only checks it.
	RegisterPath = "/flotilla/v1/register"
	// RenewPath takes a Request with only a CSR from an agent.
	RenewPath = "/flotilla/v1/renew"
	// TunnelPath upgrades an agent's connection to its tunnel.
	TunnelPath = "/flotilla/v1/tunnel"
)

// CertificateLife is how long an agent's certificate lasts.
const CertificateLife = 365 * 24 * time.Hour

// A Request asks for an agent's certificate.
type Request struct {
	Name   string            `json:"name,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	// CSR is a PEM certificate request. Only its key is used.
	CSR string `json:"csr"`
	// Cluster lets the hub refuse a cluster that has joined already, before anything is made.
	Cluster access.Identity `json:"cluster,omitzero"`
}

// A Response grants a Request.
type Response struct {
	// Certificate is PEM, and empty after a dry run.
	Certificate string `json:"certificate,omitempty"`
}

// ReasonReplaced is the reason of a Gone that answers the old agent of a replaced member.
const ReasonReplaced metav1.StatusReason = "Replaced"

const agentPrefix = "flotilla:agent:"

func agentUser(name string, incarnation types.UID) string {
	return agentPrefix + name + ":" + string(incarnation)
}

func parseAgentUser(user string) (name string, incarnation types.UID, ok bool) {
	rest, ok := strings.CutPrefix(user, agentPrefix)
	name, id, _ := strings.Cut(rest, ":")
	return name, types.UID(id), ok
}
