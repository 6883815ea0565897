package pki

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	certutil "k8s.io/client-go/util/cert"
)

const year = 365 * 24 * time.Hour

var today = time.Date(2030, time.June, 1, 0, 0, 0, 0, time.UTC)

// openAt opens the authority in dir on a clock that the test can set.
func openAt(t *testing.T, dir string, now *time.Time) *Authority {
	t.Helper()
	a, err := Open(dir)
	require.NoError(t, err)
	a.now = func() time.Time { return *now }
	return a
}

type connTo struct {
	net.Conn
	local net.IP
}

func (c connTo) LocalAddr() net.Addr { return &net.TCPAddr{IP: c.local} }

func handshake(t *testing.T, s *Serving, local string) *x509.Certificate {
	t.Helper()
	cert, err := s.GetCertificate(&tls.ClientHelloInfo{Conn: connTo{local: net.ParseIP(local)}})
	require.NoError(t, err)
	return cert.Leaf
}

func verify(caPEM []byte, cert *x509.Certificate, host string, usage x509.ExtKeyUsage, at time.Time) error {
	roots, err := certutil.NewPoolFromBytes(caPEM)
	if err != nil {
		return err
	}
	_, err = cert.Verify(x509.VerifyOptions{Roots: roots, DNSName: host, CurrentTime: at, KeyUsages: []x509.ExtKeyUsage{usage}})
	return err
}

func parse(t *testing.T, certPEM []byte) *x509.Certificate {
	t.Helper()
	certs, err := certutil.ParseCertsPEM(certPEM)
	require.NoError(t, err)
	return certs[0]
}

func TestServingCertificateFollowsTheClock(t *testing.T) {
	for name, first := range map[string]time.Time{
		"the clock was never set":      time.Unix(60, 0),
		"the clock was hours behind":   today.Add(-5 * time.Hour),
		"the clock was hours ahead":    today.Add(5 * time.Hour),
		"the clock was years ahead":    today.Add(20 * year),
		"it has run for eleven months": today.AddDate(0, -11, 0),
		"it has run for years":         today.Add(-12 * year),
	} {
		t.Run(name, func(t *testing.T) {
			dir, now := t.TempDir(), first
			a := openAt(t, dir, &now)
			trusted := a.CertPEM()
			admin, err := a.IssueClient("admin", nil, Forever)
			require.NoError(t, err)
			running, err := a.Serving(nil)
			require.NoError(t, err)
			require.NoError(t, verify(trusted, handshake(t, running, "127.0.0.1"), "127.0.0.1", x509.ExtKeyUsageServerAuth, now))

			now = today
			restarted, err := openAt(t, dir, &now).Serving(nil)
			require.NoError(t, err)
			for _, s := range []*Serving{running, restarted} {
				cert := handshake(t, s, "127.0.0.1")
				assert.NoError(t, verify(trusted, cert, "localhost", x509.ExtKeyUsageServerAuth, now))
				assert.WithinRange(t, cert.NotAfter, now.Add(year/3), now.Add(2*year))
				assert.Same(t, cert, handshake(t, s, "127.0.0.1"), "a good certificate is kept")
			}
			assert.NoError(t, verify(trusted, parse(t, admin.CertPEM), "", x509.ExtKeyUsageClientAuth, now))
		})
	}
}

func TestServingCertificateFollowsNamesAndAddresses(t *testing.T) {
	s, err := openAt(t, t.TempDir(), &today).Serving([]string{"Old.Example.com.", "192.0.2.1"})
	require.NoError(t, err)
	assert.NoError(t, handshake(t, s, "127.0.0.1").VerifyHostname("old.example.com"))

	require.NoError(t, s.SetHosts([]string{"*.example.org", "edge_box", "[2001:db8::1]"}))
	for _, bad := range []string{"", "hub:7443", "https://hub", "two words", "héllo"} {
		assert.ErrorContains(t, s.SetHosts([]string{bad}), "cannot go in a certificate")
	}
	cert := handshake(t, s, "198.51.100.7")
	for _, host := range []string{"a.example.org", "edge_box", "2001:db8::1", "198.51.100.7", "::1"} {
		assert.NoError(t, cert.VerifyHostname(host))
	}
	for _, host := range []string{"old.example.com", "192.0.2.1"} {
		assert.Error(t, cert.VerifyHostname(host))
	}

	for i := range 3 * maxDialled {
		address := net.IPv4(203, 0, 113, byte(i)).String()
		cert = handshake(t, s, address)
		assert.NoError(t, cert.VerifyHostname(address))
	}
	assert.Len(t, cert.IPAddresses, maxDialled+3)
}

func TestClientCertificates(t *testing.T) {
	a := openAt(t, t.TempDir(), &today)
	pair, err := a.IssueClient("alice", []string{"admins"}, 3*time.Hour)
	require.NoError(t, err)
	_, err = tls.X509KeyPair(pair.CertPEM, pair.KeyPEM)
	require.NoError(t, err)
	cert := parse(t, pair.CertPEM)
	assert.Equal(t, "CN=alice,O=admins", cert.Subject.String())
	assert.NoError(t, verify(a.CertPEM(), cert, "", x509.ExtKeyUsageClientAuth, today))
	assert.Error(t, verify(a.CertPEM(), cert, "", x509.ExtKeyUsageClientAuth, today.Add(4*time.Hour)))
	assert.Error(t, verify(a.CertPEM(), cert, "", x509.ExtKeyUsageServerAuth, today), "a client must not pass for the server")

	for age, want := range map[time.Duration]bool{0: false, -time.Minute: false, 119 * time.Minute: false, 121 * time.Minute: true, year: true, -year: true} {
		assert.Equal(t, want, Due(pair.CertPEM, 3*time.Hour, today.Add(age)), "at the age of %s", age)
	}
	assert.True(t, Due([]byte("damaged"), time.Hour, today))
	lasting, err := a.IssueClient("admin", nil, Forever)
	require.NoError(t, err)
	assert.False(t, Due(lasting.CertPEM, Forever, today.Add(100*year)))

	_, err = a.IssueClient("", nil, time.Hour)
	assert.ErrorContains(t, err, "needs a user name")
}

func TestOpenNeverReplacesAKey(t *testing.T) {
	asSavedOnWindows := func(data []byte) []byte {
		return append([]byte("\ufeff"), bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))...)
	}
	remove := func([]byte) []byte { return nil }
	truncate := func(data []byte) []byte { return data[:len(data)/2] }
	tests := map[string]struct {
		file   string
		change func([]byte) []byte
		want   string
	}{
		"a lost certificate is made again": {certFile, remove, ""},
		"an edited certificate is read":    {certFile, asSavedOnWindows, ""},
		"an edited key is read":            {keyFile, asSavedOnWindows, ""},
		"a damaged certificate":            {certFile, truncate, "delete it to have it made again"},
		"a lost key":                       {keyFile, remove, "ca.key is missing: restore it"},
		"a damaged key":                    {keyFile, truncate, "ca.key is damaged"},
		"a damaged token key":              {serviceAccountKeyFile, truncate, "sa.key is damaged"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			before := openAt(t, dir, &today)
			path := filepath.Join(dir, tt.file)
			info, err := os.Stat(path)
			require.NoError(t, err)
			assert.Equal(t, os.FileMode(0o600), info.Mode())
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			if data = tt.change(data); data == nil {
				require.NoError(t, os.Remove(path))
			} else {
				require.NoError(t, os.WriteFile(path, data, 0o600))
			}

			after, err := Open(dir)
			if tt.want != "" {
				assert.ErrorContains(t, err, tt.want)
				left, _ := os.ReadFile(path)
				assert.Equal(t, data, left)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, before.ServiceAccountKey().Public(), after.ServiceAccountKey().Public())
			pair, err := after.IssueClient("alice", nil, Forever)
			require.NoError(t, err)
			assert.NoError(t, verify(before.CertPEM(), parse(t, pair.CertPEM), "", x509.ExtKeyUsageClientAuth, today), "old kubeconfigs stay good")
		})
	}
}
