package embed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"syscall"

	"k8s.io/apimachinery/pkg/util/validation"
)

// listen binds address, which the user gave as flag.
func listen(ctx context.Context, flag, address string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	switch {
	case err == nil:
		return listener, nil
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("cannot listen on %s: %w\nStop the program that uses it, or choose another port with %s.", address, syscall.EADDRINUSE, flag)
	}
	return nil, fmt.Errorf("cannot listen on %s: %w\nChoose an address of this machine, and a port that you may use, with %s.", address, cmp.Or(errors.Unwrap(err), err), flag)
}

// tryAddresses finds a taken port before a first start has made anything.
func tryAddresses(ctx context.Context, options Options) error {
	for _, address := range options.listenAddresses() {
		listener, err := listen(ctx, address.flag, address.value)
		if err != nil {
			return err
		}
		// Held until all are tried, in case two of them are the same.
		defer listener.Close()
	}
	return nil
}

// addresses returns the hub's URL for this machine, and the host and URL for others.
func addresses(advertise string, bound netip.AddrPort, own []net.Addr) (local, host, advertised string, err error) {
	ip, port := bound.Addr().Unmap(), strconv.Itoa(int(bound.Port()))
	localHost := ip.String()
	host = localHost
	if ip.IsUnspecified() {
		localHost = "127.0.0.1"
		host = cmp.Or(firstRoutable(own), localHost)
	}
	local = "https://" + net.JoinHostPort(localHost, port)
	if advertise != "" {
		var given string
		if host, given, err = splitAdvertised(advertise); err != nil {
			return "", "", "", err
		}
		port = cmp.Or(given, port)
	}
	return local, host, "https://" + net.JoinHostPort(host, port), nil
}

// firstRoutable prefers IPv4, which more members can reach.
func firstRoutable(own []net.Addr) string {
	var v6 string
	for _, address := range own {
		if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
			if network.IP.To4() != nil {
				return network.IP.String()
			}
			v6 = cmp.Or(v6, network.IP.String())
		}
	}
	return v6
}

// splitAdvertised leaves port empty if the address has none and is no URL.
func splitAdvertised(address string) (host, port string, err error) {
	rest, isURL := strings.CutPrefix(address, "https://")
	rest = strings.TrimSuffix(rest, "/")
	if ip, err := netip.ParseAddr(rest); err == nil && ip.Is6() {
		rest = "[" + rest + "]"
	}
	if parsed, err := url.Parse("https://" + rest); err == nil && parsed.Host == rest {
		host, port = parsed.Hostname(), parsed.Port()
	}
	if isURL {
		port = cmp.Or(port, "443")
	}
	number, portErr := strconv.ParseUint(cmp.Or(port, "1"), 10, 16)
	if !validHost(host) || strings.Contains(host, "*") || net.ParseIP(host).IsUnspecified() || portErr != nil || number == 0 {
		return "", "", fmt.Errorf("members cannot reach a hub at %q\nGive --advertise a host, a host:port or an https URL with no path.", address)
	}
	return host, port, nil
}

func validHost(host string) bool {
	return net.ParseIP(host) != nil || len(validation.IsDNS1123Subdomain(strings.ToLower(strings.TrimPrefix(host, "*.")))) == 0
}
