package server

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/flotilla-sh/flotilla/server/pki"
)

func TestAnOperatorsAuthorityNearItsEndIsReported(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "company"}, NotAfter: time.Now().AddDate(0, 2, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	certPEM, err := certutil.EncodeCertificates(&x509.Certificate{Raw: der})
	require.NoError(t, err)
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, certutil.WriteCert(filepath.Join(dir, "ca.crt"), certPEM))
	require.NoError(t, keyutil.WriteKey(filepath.Join(dir, "ca.key"), keyPEM))

	var log, warnings lines
	config := newConfig(t, Hub)
	assert.NoError(t, checkAuthorityExpiry(config.Authority, time.Now().AddDate(100, 0, 0)), "our own never ends")
	config.Log = log.logger()
	config.Authority, err = pki.Open(dir)
	require.NoError(t, err)
	p := startPlane(t, config)

	const want = "the certificate authority is valid only until"
	eventually(t, func(c *assert.CollectT) { assert.Contains(c, log.take(), want) })
	user := p.withCertificate(t, pki.Forever, "alice")
	user.WarningHandler = &warnings
	status, body := get(t.Context(), user, "/api")
	assert.Equal(t, http.StatusOK, status, body)
	assert.Contains(t, warnings.take(), want)
}
