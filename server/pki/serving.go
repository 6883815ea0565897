package pki

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

const servingLife = 365 * 24 * time.Hour

// Serving is a server's certificate. It lives in memory, and is checked at each
// handshake, so no timer has to notice a suspend or a corrected clock.
type Serving struct {
	authority *Authority

	mu    sync.Mutex
	names []string
	ips   []net.IP
	// dialled are addresses of this machine that clients have reached it on.
	dialled []net.IP
	current *tls.Certificate
}

// maxDialled bounds the certificate on a machine whose address keeps changing.
const maxDialled = 32

// Serving returns a certificate for hosts (DNS names or addresses), for
// loopback, and for whichever address of this machine a client connects to.
func (a *Authority) Serving(hosts []string) (*Serving, error) {
	s := &Serving{authority: a}
	if err := s.SetHosts(hosts); err != nil {
		return nil, err
	}
	return s, nil
}

// SetHosts replaces the hosts from the next handshake on. After an error the
// old ones stay.
func (s *Serving) SetHosts(hosts []string) error {
	names, ips := []string{"localhost"}, []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
	for _, host := range hosts {
		if addr, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
			if ip := net.IP(addr.AsSlice()); !slices.ContainsFunc(ips, ip.Equal) {
				ips = append(ips, ip)
			}
			continue
		}
		name := strings.ToLower(strings.TrimSuffix(host, "."))
		// Machines are named with underscores, and TLS clients accept them.
		if len(validation.IsDNS1123Subdomain(strings.ReplaceAll(strings.TrimPrefix(name, "*."), "_", "a"))) > 0 {
			return fmt.Errorf("%q cannot go in a certificate: give a DNS name or an IP address, with no scheme or port", host)
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.names, s.ips, s.current = names, ips, nil
	return nil
}

// GetCertificate is a tls.Config's GetCertificate.
func (s *Serving) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if local, ok := hello.Conn.LocalAddr().(*net.TCPAddr); ok &&
		!slices.ContainsFunc(s.ips, local.IP.Equal) && !slices.ContainsFunc(s.dialled, local.IP.Equal) {
		s.dialled = append(s.dialled[max(0, len(s.dialled)+1-maxDialled):], local.IP)
		s.current = nil
	}
	if s.current == nil || due(s.current.Leaf, servingLife, s.authority.now()) {
		cert, err := s.issue()
		if err != nil {
			return nil, fmt.Errorf("issue the serving certificate: %w", err)
		}
		s.current = cert
	}
	return s.current, nil
}

func (s *Serving) issue() (*tls.Certificate, error) {
	key, err := newKey()
	if err != nil {
		return nil, err
	}
	der, err := s.authority.sign(key.Public(), servingLife, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "flotilla"},
		DNSNames:    s.names,
		IPAddresses: slices.Concat(s.ips, s.dialled),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, nil
}
