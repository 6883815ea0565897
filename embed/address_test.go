package embed

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/flotilla-sh/flotilla/controllers/decide"
)

func TestAddresses(t *testing.T) {
	machine := []string{"127.0.0.1", "fe80::1", "2001:db8::7", "192.0.2.7"}
	tests := map[string]struct {
		advertise, bound  string
		own               []string
		local, advertised string
	}{
		"a given address is used as it is":  {"", "192.0.2.7:7443", machine, "192.0.2.7:7443", "192.0.2.7:7443"},
		"a wildcard prefers routable IPv4":  {"", "[::]:7443", machine, "127.0.0.1:7443", "192.0.2.7:7443"},
		"a wildcard settles for IPv6":       {"", "[::]:7443", machine[:3], "127.0.0.1:7443", "[2001:db8::7]:7443"},
		"a wildcard with no network":        {"", "0.0.0.0:7443", machine[:2], "127.0.0.1:7443", "127.0.0.1:7443"},
		"a bare name gets the bound port":   {"hub.example", "[::]:7443", machine, "127.0.0.1:7443", "hub.example:7443"},
		"a bare IPv6 address gets it too":   {"2001:db8::9", "[::1]:7443", machine, "[::1]:7443", "[2001:db8::9]:7443"},
		"a forwarded port is kept":          {"hub.example:8443", "[::]:7443", machine, "127.0.0.1:7443", "hub.example:8443"},
		"a URL with no port means port 443": {"https://hub.example/", "[::]:7443", machine, "127.0.0.1:7443", "hub.example:443"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			var own []net.Addr
			for _, ip := range tt.own {
				own = append(own, &net.IPNet{IP: net.ParseIP(ip)})
			}
			local, _, advertised, err := addresses(tt.advertise, netip.MustParseAddrPort(tt.bound), own)
			require.NoError(t, err)
			assert.Equal(t, "https://"+tt.local, local)
			assert.Equal(t, "https://"+tt.advertised, advertised)
		})
	}
}

func TestBadOptionsNameTheWayOut(t *testing.T) {
	tests := map[string]struct {
		options Options
		want    string
	}{
		"a port alone":             {Options{Listen: "7443"}, "--listen"},
		"a port out of range":      {Options{Gateway: ":70000"}, "--gateway"},
		"plain HTTP":               {Options{Advertise: "http://hub.example"}, "--advertise"},
		"a path":                   {Options{Advertise: "https://hub.example/hub"}, "--advertise"},
		"a wildcard to advertise":  {Options{Advertise: "0.0.0.0"}, "--advertise"},
		"port 0 to advertise":      {Options{Advertise: "hub.example:0"}, "--advertise"},
		"a port in a name":         {Options{TLSSANs: []string{"hub.example:443"}}, "--tls-san"},
		"too many sandboxes":       {Options{Sandboxes: 65}, "0 to 64"},
		"negative patience":        {Options{UnreadyAfter: -time.Second}, "--unready-after"},
		"sandboxes on a datastore": {Options{Sandboxes: 1, Datastore: "postgres://db", DataDir: "d"}, "--sandbox"},
		"a datastore with no keys": {Options{Datastore: "postgres://db"}, "DataDir"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			_, err := tt.options.complete()
			assert.ErrorContains(t, err, tt.want)
		})
	}
}

func TestZeroMeansTheDefaultWaitAndNegativeNone(t *testing.T) {
	options, err := Options{FailoverAfter: -1}.complete()
	require.NoError(t, err)
	assert.Equal(t, 15*time.Second, options.UnreadyAfter)
	assert.Equal(t, decide.NoHandoverTimeout, options.HandoverTimeout)
	assert.Zero(t, options.FailoverAfter)
}
