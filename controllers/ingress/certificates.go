package ingress

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

// certificate is what a Secret holds. The zero value is a Secret that is missing.
type certificate struct {
	version string           // the Secret's resourceVersion, so that each is parsed once
	pair    *tls.Certificate // the last good one
	err     error
}

type tlsOwner struct {
	object types.NamespacedName
	leaf   *x509.Certificate
}

// reload keeps the pair in use when a Secret is edited into something broken.
func (c certificate) reload(secret *corev1.Secret) certificate {
	if secret.ResourceVersion == c.version {
		return c
	}
	unmarked := func(key string) []byte { return bytes.TrimPrefix(secret.Data[key], []byte("\uFEFF")) }
	pair, err := tls.X509KeyPair(unmarked(corev1.TLSCertKey), unmarked(corev1.TLSPrivateKeyKey))
	if err == nil && pair.Leaf == nil { // as under GODEBUG=x509keypairleaf=0
		pair.Leaf, err = x509.ParseCertificate(pair.Certificate[0])
	}
	if err != nil {
		return certificate{secret.ResourceVersion, c.pair, err}
	}
	return certificate{secret.ResourceVersion, &pair, nil}
}

func (p *plan) addCertificates(ingress *networkingv1alpha1.MultiClusterIngress, f *findings) {
	if len(ingress.Spec.TLS) > 0 && p.address.secure == 0 {
		f.note("Its tls section has no effect until the hub is started with --gateway-tls.")
		return
	}
	for _, entry := range ingress.Spec.TLS {
		if entry.SecretName == "" {
			continue // asks for the default certificate
		}
		pair := p.keyPairOf(types.NamespacedName{Namespace: ingress.Namespace, Name: entry.SecretName}, f)
		if pair == nil {
			continue
		}
		hosts := entry.Hosts
		if len(hosts) == 0 {
			hosts = impliedHosts(ingress, pair.Leaf)
		}
		for _, host := range hosts {
			if host != "" && !covers(pair.Leaf, host) {
				f.problem(reasonBadCertificate, "The certificate in Secret %s is not valid for %s.", entry.SecretName, host)
				continue
			}
			if owner, taken := p.tlsOwners[host]; !taken {
				p.tlsOwners[host] = tlsOwner{watch.NameOf(ingress), pair.Leaf}
				p.table.Certificates[host] = pair
			} else if !owner.leaf.Equal(pair.Leaf) {
				f.problem(reasonCertificateConflict, "Secret %s is not used for %s: MultiClusterIngress %s gave a certificate first.", entry.SecretName, cmp.Or(host, "the default certificate"), owner.object)
			}
		}
	}
}

func (p *plan) keyPairOf(secret types.NamespacedName, f *findings) *tls.Certificate {
	c := p.certificates[secret]
	switch {
	case c.pair == nil && c.err == nil:
		f.problem(reasonBadCertificate, "Secret %s is not in namespace %s on the hub, so the default certificate is served.", secret.Name, secret.Namespace)
		return nil
	case c.pair == nil:
		f.problem(reasonBadCertificate, "Secret %s needs a tls.crt and its tls.key (%.200s), so the default certificate is served.", secret.Name, c.err)
		return nil
	case c.err != nil:
		f.problem(reasonBadCertificate, "Secret %s needs a tls.crt and its tls.key (%.200s). The pair that it held before is served until the hub restarts.", secret.Name, c.err)
	}

	changes := c.pair.Leaf.NotAfter
	if !p.now.Before(changes) {
		f.problem(reasonBadCertificate, "The certificate in Secret %s has expired; replace it.", secret.Name)
		return c.pair
	}
	if p.now.Before(c.pair.Leaf.NotBefore) {
		changes = c.pair.Leaf.NotBefore
		f.problem(reasonBadCertificate, "The certificate in Secret %s is not valid yet; check the hub's clock.", secret.Name)
	}
	p.recheckAt(changes)
	return c.pair
}

func (p *plan) recheckAt(moment time.Time) {
	if p.recheck.IsZero() || moment.Before(p.recheck) {
		p.recheck = moment
	}
}

// impliedHosts stands in for a tls entry's missing hosts: those of the object's
// rules that the certificate covers, or the default if its rules name none.
func impliedHosts(ingress *networkingv1alpha1.MultiClusterIngress, leaf *x509.Certificate) []string {
	var named, covered []string
	for _, rule := range ingress.Spec.Rules {
		if rule.Host != "" {
			named = append(named, rule.Host)
			if covers(leaf, rule.Host) {
				covered = append(covered, rule.Host)
			}
		}
	}
	switch {
	case len(named) == 0:
		return []string{""}
	case len(covered) == 0:
		return named // to be reported
	}
	return covered
}

// covers also accepts the common name of a certificate that has no other, which
// is what "openssl req -subj" makes and curl still trusts.
func covers(leaf *x509.Certificate, host string) bool {
	names := leaf.DNSNames
	if len(names) == 0 {
		names = []string{leaf.Subject.CommonName}
	}
	_, parent, _ := strings.Cut(host, ".")
	return slices.ContainsFunc(names, func(name string) bool {
		_, nameParent, _ := strings.Cut(name, ".")
		underWildcard := strings.HasPrefix(host, "*.") && strings.EqualFold(nameParent, parent)
		return underWildcard || strings.EqualFold(name, host) || strings.EqualFold(name, "*."+parent)
	})
}
