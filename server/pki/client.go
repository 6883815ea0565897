package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// Forever is the life of a certificate that no clock can end.
const Forever = time.Duration(math.MaxInt64)

const adminGroup = "system:masters"

// KeyPair is a certificate and its private key.
type KeyPair struct {
	CertPEM, KeyPEM []byte
}

// IssueClient makes a key, and a certificate that identifies its holder as user.
func (a *Authority) IssueClient(user string, groups []string, life time.Duration) (KeyPair, error) {
	key, err := newKey()
	if err != nil {
		return KeyPair{}, err
	}
	certPEM, err := a.SignClient(key.Public(), user, groups, life)
	if err != nil {
		return KeyPair{}, err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return KeyPair{}, err
	}
	return KeyPair{CertPEM: certPEM, KeyPEM: keyPEM}, nil
}

// EnsureAdmin returns have if that is an administrator's key pair which the
// authority accepts at validAt, and otherwise issues one to name.
func (a *Authority) EnsureAdmin(have KeyPair, name string, life time.Duration, validAt time.Time) (KeyPair, error) {
	if pair, err := tls.X509KeyPair(have.CertPEM, have.KeyPEM); err == nil && pair.Leaf != nil {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(a.certPEM)
		_, err := pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: validAt, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
		if err == nil && slices.Contains(pair.Leaf.Subject.Organization, adminGroup) {
			return have, nil
		}
	}
	return a.IssueClient(name, []string{adminGroup}, life)
}

// SignClient makes a certificate that identifies the holder of key as user.
func (a *Authority) SignClient(key crypto.PublicKey, user string, groups []string, life time.Duration) (certPEM []byte, err error) {
	if user == "" {
		return nil, errors.New("a client certificate needs a user name")
	}
	der, err := a.sign(key, life, &x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: groups},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return nil, fmt.Errorf("sign a certificate for %s: %w", user, err)
	}
	return encodeCert(der), nil
}

// Due reports whether a certificate that was issued for life should be replaced
// at now: it is unreadable, in the last third of its life, or was issued by a
// clock that ran ahead. Its start date says nothing about its age.
func Due(certPEM []byte, life time.Duration, now time.Time) bool {
	certs, err := certutil.ParseCertsPEM(certPEM)
	return err != nil || due(certs[0], life, now)
}

func due(cert *x509.Certificate, life time.Duration, now time.Time) bool {
	left := cert.NotAfter.Sub(now)
	return left < life/3 || left-life/3 > life
}

func (a *Authority) sign(key crypto.PublicKey, life time.Duration, template *x509.Certificate) ([]byte, error) {
	template.NotBefore, template.NotAfter = notBefore, noExpiry
	if life != Forever {
		template.NotAfter = a.now().Add(life)
	}
	template.KeyUsage = x509.KeyUsageDigitalSignature
	template.BasicConstraintsValid = true
	return x509.CreateCertificate(rand.Reader, template, a.cert, key, a.key)
}

func encodeCert(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: der})
}
