// Package pki keeps a control plane's certificate authority and service-account
// key, and issues certificates.
//
// Nothing here depends on the clock having been right. The authority never
// expires, and every certificate is valid from 1970, so a clock that was ahead
// leaves nothing "not yet valid". Only a certificate's end is read from the
// clock, and Due says when to replace one.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	certFile              = "ca.crt"
	keyFile               = "ca.key"
	serviceAccountKeyFile = "sa.key"
)

var (
	notBefore = time.Unix(0, 0).UTC()
	// noExpiry is how X.509 spells "no end date".
	noExpiry = time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC)
)

// Authority is a control plane's certificate authority and service-account key.
type Authority struct {
	cert              *x509.Certificate
	certPEM           []byte
	key               crypto.Signer
	serviceAccountKey crypto.Signer
	now               func() time.Time
}

// Open reads the authority in dir, and makes whatever is missing of it on first
// use. It never replaces a file: a damaged one is an error.
func Open(dir string) (*Authority, error) {
	a, err := open(dir)
	if err != nil {
		return nil, fmt.Errorf("open the keys in %s: %w", dir, err)
	}
	return a, nil
}

func open(dir string) (*Authority, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	certPath, keyPath := filepath.Join(dir, certFile), filepath.Join(dir, keyFile)
	if _, err := os.Stat(certPath); err == nil {
		// A new key would lock out every kubeconfig and agent.
		if _, err := os.Stat(keyPath); errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s is missing: restore it from a backup, or delete %s to start a new authority that no existing kubeconfig trusts", keyFile, certFile)
		}
	}

	key, keyPEM, err := openKey(keyPath)
	if err != nil {
		return nil, err
	}
	certPEM, err := readOrCreate(certPath, func() ([]byte, error) { return selfSign(key) })
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged or does not belong to %s (%w): delete it to have it made again from the key", certFile, keyFile, err)
	}
	cert, err := x509.ParseCertificate(pair.Certificate[0])
	if err != nil {
		return nil, err
	}
	if !cert.IsCA {
		return nil, fmt.Errorf("%s is not a certificate authority: delete it to have one made from %s", certFile, keyFile)
	}
	serviceAccountKey, _, err := openKey(filepath.Join(dir, serviceAccountKeyFile))
	if err != nil {
		return nil, err
	}
	return &Authority{cert: cert, certPEM: certPEM, key: key, serviceAccountKey: serviceAccountKey, now: time.Now}, nil
}

// CertPEM returns the certificate that clients must trust.
func (a *Authority) CertPEM() []byte { return a.certPEM }

// Expires returns the end of the authority's own certificate. One that Open
// made never ends; one that an operator supplied may.
func (a *Authority) Expires() time.Time { return a.cert.NotAfter }

// ServiceAccountKey returns the key that signs service-account tokens.
func (a *Authority) ServiceAccountKey() crypto.Signer { return a.serviceAccountKey }

// Fingerprint identifies the authority's key and the service-account key. It outlasts a renewal of the certificate.
func (a *Authority) Fingerprint() string {
	accounts, _ := x509.MarshalPKIXPublicKey(a.serviceAccountKey.Public()) // It is RSA or ECDSA, which both encode.
	return fmt.Sprintf("%x %x", sha256.Sum256(a.cert.RawSubjectPublicKeyInfo), sha256.Sum256(accounts))
}

func openKey(path string) (crypto.Signer, []byte, error) {
	keyPEM, err := readOrCreate(path, keyutil.MakeEllipticPrivateKeyPEM)
	if err != nil {
		return nil, nil, err
	}
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	if err != nil {
		return nil, nil, fmt.Errorf("%s is damaged (%w): restore it from a backup", filepath.Base(path), err)
	}
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, nil, fmt.Errorf("%s holds a %T, which cannot sign: supply an RSA or ECDSA key", filepath.Base(path), key)
	}
	return signer, keyPEM, nil
}

// selfSign names the authority after its key, so that a certificate made again
// from the same key vouches for all that the first one did.
func selfSign(key crypto.Signer) ([]byte, error) {
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(public)
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: fmt.Sprintf("%s%x", generatedPrefix, sum[:6])},
		NotBefore:             notBefore,
		NotAfter:              noExpiry,
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	return encodeCert(der), nil
}

func newKey() (*ecdsa.PrivateKey, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

// generatedPrefix starts the name of every authority that Open makes.
const generatedPrefix = "flotilla-ca-"

// IsGenerated reports whether a certificate is that of an authority which Open made.
func IsGenerated(certPEM []byte) bool {
	certs, err := certutil.ParseCertsPEM(certPEM)
	return err == nil && strings.HasPrefix(certs[0].Subject.CommonName, generatedPrefix)
}
