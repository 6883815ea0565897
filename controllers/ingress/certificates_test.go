package ingress

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

var expiry = today.Add(time.Hour)

func secretFor(t *testing.T, hosts ...string) *corev1.Secret {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{DNSNames: hosts, NotBefore: today.Add(-time.Hour), NotAfter: expiry}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{ResourceVersion: rand.Text()}, Data: map[string][]byte{
		corev1.TLSCertKey:       pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		corev1.TLSPrivateKeyKey: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
	}}
}

func (in *inputs) store(name string, secret *corev1.Secret) {
	key := types.NamespacedName{Namespace: "shop", Name: name}
	in.certificates[key] = in.certificates[key].reload(secret)
}

func TestCertificates(t *testing.T) {
	broken := secretFor(t, "a.io")
	broken.Data[corev1.TLSPrivateKeyKey] = secretFor(t).Data[corev1.TLSPrivateKeyKey]
	windows := secretFor(t, "a.io")
	for key, text := range windows.Data {
		windows.Data[key] = append([]byte("\uFEFF"), bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))...)
	}
	const forA = "tls: [{hosts: [a.io], secretName: s}]"
	type secrets = []*corev1.Secret
	tests := map[string]struct {
		spec     string
		versions secrets // of Secret s, in turn
		now      time.Time
		hosts    []string
		says     string
	}{
		"a good one":                   {forA, secrets{secretFor(t, "a.io")}, today, []string{"a.io"}, "^True"},
		"saved with CRLF and a BOM":    {forA, secrets{windows}, today, []string{"a.io"}, "^True"},
		"a missing Secret":             {forA, nil, today, nil, "^False InvalidCertificate: Secret s is not in namespace shop"},
		"the wrong key":                {forA, secrets{broken}, today, nil, "^False InvalidCertificate: .*does not match.*default certificate"},
		"a bad edit keeps the old one": {forA, secrets{secretFor(t, "a.io"), broken}, today, []string{"a.io"}, "^False InvalidCertificate: .*held before"},
		"expired":                      {forA, secrets{secretFor(t, "a.io")}, expiry, []string{"a.io"}, "^False InvalidCertificate: .*expired"},
		"not valid yet":                {forA, secrets{secretFor(t, "a.io")}, today.AddDate(-1, 0, 0), []string{"a.io"}, "^False InvalidCertificate: .*clock"},
		"only for the hosts that it covers": {
			`tls: [{hosts: [a.io, x.a.io, "*.a.io"], secretName: s}]`, secrets{secretFor(t, "*.a.io")}, today, []string{"*.a.io", "x.a.io"}, "^False InvalidCertificate: .*not valid for a.io",
		},
		"no hosts means those of the rules": {"tls: [{secretName: s}], rules: [{host: a.io}, {host: b.io}]", secrets{secretFor(t, "a.io")}, today, []string{"a.io"}, "^True"},
		"or else the default":               {"tls: [{secretName: s}]", secrets{secretFor(t, "a.io")}, today, []string{""}, "^True"},
		"no Secret means the default":       {"tls: [{hosts: [a.io]}]", nil, today, nil, "^True"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			in := healthy()
			in.now = tt.now
			for _, version := range tt.versions {
				in.store("s", version)
			}
			in.ingress(t, "a", toWeb+", "+tt.spec)
			p := makePlan(in)
			assert.Equal(t, tt.hosts, slices.Sorted(maps.Keys(p.table.Certificates)))
			assert.Regexp(t, tt.says, p.said(0))
			assert.Len(t, p.targets("shop/web:80"), 2, "the rules work regardless")
		})
	}
}

func TestCertificatesOfSeveralObjects(t *testing.T) {
	in := healthy()
	in.store("first", secretFor(t, "a.io"))
	in.store("second", secretFor(t, "a.io", "b.io"))
	in.ingress(t, "old", toWeb+", tls: [{hosts: [a.io], secretName: first}]")
	in.ingress(t, "same", toWeb+", tls: [{hosts: [a.io], secretName: first}]")
	in.ingress(t, "new", toWeb+", tls: [{hosts: [a.io, b.io], secretName: second}]")
	in.ingress(t, "stranger", "rules: [{host: a.io}], tls: [{hosts: [a.io], secretName: first}]").Namespace = "other"
	p := makePlan(in)

	assert.Equal(t, []string{"a.io"}, p.table.Certificates["a.io"].Leaf.DNSNames)
	assert.Contains(t, p.table.Certificates, "b.io")
	assert.Regexp(t, "^True", p.said(0))
	assert.Regexp(t, "^True", p.said(1))
	assert.Regexp(t, "^False CertificateConflict: .*a.io.*shop/old", p.said(2))
	assert.Regexp(t, "^False InvalidCertificate: Secret first is not in namespace other", p.said(3))
	assert.Equal(t, expiry, p.recheck)

	in.address.secure = 0
	assert.Regexp(t, "^True .*--gateway-tls", makePlan(in).said(0))
}
