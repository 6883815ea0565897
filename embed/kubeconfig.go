package embed

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"slices"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/flotilla-sh/flotilla/server/pki"
	"github.com/flotilla-sh/flotilla/storage/durable"
)

const (
	adminKubeconfig = "admin.kubeconfig"
	hubContext      = "hub"
	adminUser       = "flotilla-admin"
)

// loadAdmin keeps the credentials of the last start, so that a restart writes nothing.
func (p *parts) loadAdmin() (err error) {
	if old, err := clientcmd.LoadFromFile(p.dir.Path(adminKubeconfig)); err == nil && old.AuthInfos[adminUser] != nil {
		p.admin = pki.KeyPair{CertPEM: old.AuthInfos[adminUser].ClientCertificateData, KeyPEM: old.AuthInfos[adminUser].ClientKeyData}
		if isAdmin(p.admin, p.authority) {
			return nil
		}
	}
	// It lies beside the authority's key, so an end date would protect nothing.
	p.admin, err = p.authority.IssueClient(adminUser, []string{user.SystemPrivilegedGroup}, pki.Forever)
	return err
}

func isAdmin(keys pki.KeyPair, authority *pki.Authority) bool {
	pair, err := tls.X509KeyPair(keys.CertPEM, keys.KeyPEM)
	if err != nil {
		return false
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority.CertPEM())
	_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	return err == nil && slices.Contains(pair.Leaf.Subject.Organization, user.SystemPrivilegedGroup)
}

// writeAdminKubeconfig gives the file the hub's context, and one for each of
// servers, which maps a context's name to a URL of the hub.
func (p *parts) writeAdminKubeconfig(servers map[string]string) error {
	config := clientcmdapi.NewConfig()
	config.CurrentContext = hubContext
	config.AuthInfos[adminUser] = &clientcmdapi.AuthInfo{ClientCertificateData: p.admin.CertPEM, ClientKeyData: p.admin.KeyPEM}
	add := func(name, server string) {
		config.Clusters[name] = &clientcmdapi.Cluster{Server: server, CertificateAuthorityData: p.authority.CertPEM()}
		config.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: adminUser}
	}
	for name, server := range servers {
		add(name, server)
	}
	add(hubContext, p.localAddress)
	return p.writeKubeconfig(adminKubeconfig, config)
}

// writeKubeconfig leaves a file in the data directory alone if it is current.
func (p *parts) writeKubeconfig(name string, config *clientcmdapi.Config) error {
	text, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}
	if old, err := os.ReadFile(p.dir.Path(name)); err == nil && bytes.Equal(old, text) {
		return nil
	}
	if err := durable.WriteFile(p.dir.Path(name), text); err != nil {
		return fmt.Errorf("write %s: %w", name, err)
	}
	return nil
}
