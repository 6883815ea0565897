package gateway

import (
	"context"
	"crypto/tls"
	"net"
	"net/netip"
)

// Table is everything that a gateway serves. Backends are referred to by name;
// a name with no endpoints answers 503.
type Table struct {
	// Sites are in order of precedence: of two equal rules the earlier wins.
	Sites []Site
	// Certificates are by host: a name, "*." and a name, or "" for the default.
	Certificates map[string]*tls.Certificate
	// Ports maps each TCP port to listen on to its backend.
	Ports map[uint16]string
	// Clients limits some of Ports to clients in these ranges.
	Clients  map[uint16][]netip.Prefix
	Backends map[string][]Endpoint
}

// Site is one owner's set of rules. Sites that share a host are merged.
type Site struct {
	// Tenant keeps one site's default backend off another tenant's hosts.
	Tenant string
	Rules  []Rule
	// Default takes what no rule matches, on the hosts that Rules name, or on
	// any host if they name none. Empty means no default.
	Default string
}

// Rule holds the paths of a host. With no paths it only names the host.
type Rule struct {
	// Host is a lower-case name, "*." and a name, or "" for every host.
	Host  string
	Paths []Path
}

// Path sends matching requests to a backend.
type Path struct {
	Path string
	// Exact compares the whole path; otherwise Path is a prefix of whole segments.
	Exact   bool
	Backend string
}

// Endpoint is one server of a backend.
type Endpoint struct {
	// Network names the failure domain in which Address has its meaning.
	// After a failure, endpoints of other networks are tried first.
	Network string
	// Address is host:port.
	Address string
	// HTTP2 says that the server speaks HTTP/2 without TLS, as gRPC servers do.
	HTTP2 bool
	// Dial connects to Address. Its context bounds the dialling only.
	Dial func(ctx context.Context, address string) (net.Conn, error)
}
