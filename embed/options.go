package embed

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/go-logr/logr"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/allocate"
)

// Options describe a hub. The zero value is a silent one with no members, on
// temporary storage and a free loopback port.
type Options struct {
	// DataDir holds everything that the hub keeps. Unset means a temporary
	// directory, which Close removes.
	DataDir string
	// Datastore is the URL of a PostgreSQL database or an etcd cluster. Unset
	// means SQLite in DataDir. While another hub is active on it, Start waits.
	Datastore string

	// Listen is the API server's host:port. Unset means 127.0.0.1:0, a free port.
	Listen string
	// Advertise is the address at which members reach the hub, as host,
	// host:port or an https URL. Unset means Listen's address or, if that is a
	// wildcard, this machine's first that is not loopback.
	Advertise string
	// TLSSANs are more names and addresses for the serving certificate.
	TLSSANs []string
	// Gateway and GatewayTLS are the host:port on which MultiClusterIngresses
	// are served over HTTP and HTTPS. Unset means off.
	Gateway, GatewayTLS string

	// Sandboxes makes sure of the members member-1 to member-N, each with two
	// simulated nodes. Start waits for those that are not stopped.
	Sandboxes int

	// UnreadyAfter is how long a member may be silent before it is not Ready.
	// Unset means 15 seconds.
	UnreadyAfter time.Duration
	// FailoverAfter is the further wait before work and traffic leave such a
	// member. Unset means 30 seconds, and a negative value no wait.
	FailoverAfter time.Duration
	// HandoverTimeout is the longest that a move keeps old replicas while new
	// ones are not ready. Unset means no limit, and a negative value no wait.
	HandoverTimeout time.Duration

	// CRDs are installed or upgraded with the hub's own, and are served by the
	// time Start returns. ReadCRDs reads them from files.
	CRDs []*apiextensionsv1.CustomResourceDefinition
	// Logger gets the hub's logs, with detail at V(1) and the libraries' at
	// V(2). Unset discards them.
	Logger logr.Logger
}

// complete checks the options and fills in the defaults, after which a zero
// duration means no wait.
func (o Options) complete() (Options, error) {
	o.Listen = cmp.Or(o.Listen, "127.0.0.1:0")
	o.UnreadyAfter = cmp.Or(o.UnreadyAfter, 15*time.Second)
	o.FailoverAfter = max(0, cmp.Or(o.FailoverAfter, 30*time.Second))
	o.HandoverTimeout = max(0, cmp.Or(o.HandoverTimeout, decide.NoHandoverTimeout))

	switch {
	case o.UnreadyAfter < 0:
		return o, fmt.Errorf("a member cannot be unready after %s\nGive --unready-after a positive duration, such as 15s.", o.UnreadyAfter)
	case o.Sandboxes < 0 || o.Sandboxes > allocate.Limit:
		return o, fmt.Errorf("a hub cannot run %d sandboxes\nAsk for 0 to %d.", o.Sandboxes, allocate.Limit)
	case o.Sandboxes > 0 && o.Datastore != "":
		return o, errors.New("a hub on PostgreSQL or etcd runs no sandboxes, because a standby could not take them over\nLeave out --sandbox or --datastore.")
	case o.Datastore != "" && o.DataDir == "":
		return o, errors.New("a hub on PostgreSQL or etcd needs a data directory, which holds its keys\nSet DataDir.")
	}
	for _, address := range o.listenAddresses() {
		_, port, err := net.SplitHostPort(address.value)
		if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
			return o, fmt.Errorf("cannot listen on %q\nGive %s a host and a port, such as 127.0.0.1:7443, or :7443 for every address.", address.value, address.flag)
		}
	}
	for _, name := range o.TLSSANs {
		if !validHost(name) {
			return o, fmt.Errorf("%q cannot be named in a certificate\nGive --tls-san a DNS name or an IP address, with no port.", name)
		}
	}
	if o.Advertise != "" {
		if _, _, err := splitAdvertised(o.Advertise); err != nil {
			return o, err
		}
	}
	return o, nil
}

type listenAddress struct{ flag, value string }

func (o Options) listenAddresses() []listenAddress {
	addresses := []listenAddress{{"--listen", o.Listen}}
	if o.Gateway != "" {
		addresses = append(addresses, listenAddress{"--gateway", o.Gateway})
	}
	if o.GatewayTLS != "" {
		addresses = append(addresses, listenAddress{"--gateway-tls", o.GatewayTLS})
	}
	return addresses
}
