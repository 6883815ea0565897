package hubclient

import (
	"bytes"
	"cmp"
	"os"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/flotilla-sh/flotilla/controllers/kubeconfig"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/member/proxy"
)

// currentOf returns nil for what the kubeconfig lacks.
func currentOf(config *clientcmdapi.Config) (*clientcmdapi.Context, *clientcmdapi.Cluster) {
	current := config.Contexts[config.CurrentContext]
	if current == nil {
		return nil, nil
	}
	return current, config.Clusters[current.Cluster]
}

// leadsToOwnHub reports whether a context leads to or through the hub whose administrator's entries config holds.
func leadsToOwnHub(config *clientcmdapi.Config, name string) bool {
	own, named := kubeconfig.HubCluster(config), config.Contexts[name]
	if own == nil || named == nil || config.Clusters[named.Cluster] == nil {
		return false
	}
	address, _, _ := proxy.SplitURL(config.Clusters[named.Cluster].Server)
	return address == own.Server && sameAuthority(own, config.Clusters[named.Cluster])
}

// isProxied reports whether the current context reaches a member through a hub.
func isProxied(config *clientcmdapi.Config) (proxied bool) {
	if _, cluster := currentOf(config); cluster != nil {
		_, _, proxied = proxy.SplitURL(cluster.Server)
	}
	return proxied
}

// leaveProxy turns a current context that reaches a member through a hub into one for that hub.
// The credentials are the hub's already. The namespace is the one that kubectl uses now, if one is set.
func leaveProxy(config *clientcmdapi.Config) {
	if !isProxied(config) {
		return
	}
	current, cluster := currentOf(config)
	namespace, hub := current.Namespace, *cluster
	if leadsToOwnHub(config, config.CurrentContext) {
		namespace = cmp.Or(namespace, ownHubNamespace(config))
	}
	hub.Server, _, _ = proxy.SplitURL(cluster.Server)
	config.Clusters[member.HubContext] = &hub
	useHubContext(config, current.AuthInfo, namespace)
}

func useOwnHub(config *clientcmdapi.Config) {
	useHubContext(config, kubeconfig.AdminUser, ownHubNamespace(config))
}

func useHubContext(config *clientcmdapi.Config, user, namespace string) {
	config.CurrentContext = member.HubContext
	config.Contexts[member.HubContext] = &clientcmdapi.Context{Cluster: member.HubContext, AuthInfo: user, Namespace: namespace}
}

func ownHubNamespace(config *clientcmdapi.Config) string {
	if leadsToOwnHub(config, member.HubContext) {
		return config.Contexts[member.HubContext].Namespace
	}
	return ""
}

func sameAuthority(a, b *clientcmdapi.Cluster) bool {
	return a != nil && b != nil && bytes.Equal(authorityOf(a), authorityOf(b))
}

// authorityOf is empty if the entry names none that can be read.
func authorityOf(cluster *clientcmdapi.Cluster) []byte {
	if cluster.CertificateAuthority == "" {
		return cluster.CertificateAuthorityData
	}
	text, _ := os.ReadFile(cluster.CertificateAuthority)
	return text
}
