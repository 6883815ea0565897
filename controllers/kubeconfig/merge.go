package kubeconfig

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/member/proxy"
	"github.com/flotilla-sh/flotilla/server/pki"
)

// HubCluster returns the hub's own entry, if config is an administrator's kubeconfig or has one merged into it.
func HubCluster(config *clientcmdapi.Config) *clientcmdapi.Cluster {
	if config.AuthInfos[AdminUser] == nil {
		return nil
	}
	return config.Clusters[member.HubContext]
}

// entries are what the hub keeps in the administrator's kubeconfig. The rest of that file is the user's.
type entries struct {
	address string
	ca      []byte
	admin   pki.KeyPair
	members []string
}

// mergeInto brings the hub's entries in config up to date. It never changes the current context.
func (e entries) mergeInto(config *clientcmdapi.Config) {
	// 1. Find the members' entries, while the hub's still has the address and authority that they were written with.
	written := e.memberClusters(config)

	// 2. The administrator and the hub.
	user := cmp.Or(config.AuthInfos[AdminUser], clientcmdapi.NewAuthInfo())
	user.ClientCertificateData, user.ClientKeyData, user.ClientCertificate, user.ClientKey = e.admin.CertPEM, e.admin.KeyPEM, "", ""
	config.AuthInfos[AdminUser] = user
	e.setCluster(config, member.HubContext, "")
	addContext(config, member.HubContext)

	// 3. The members. One whose name the user has given to something else takes its second name.
	present := sets.New[string]()
	for _, name := range e.members {
		names := entryNames(name)
		i := slices.IndexFunc(names, func(entry string) bool { return written[entry] == name })
		if i < 0 || !isFreeContext(config, names[i]) {
			i = slices.IndexFunc(names, func(entry string) bool {
				return (config.Clusters[entry] == nil || written[entry] == name) && isFreeContext(config, entry)
			})
		}
		if i >= 0 {
			e.setCluster(config, names[i], proxy.Path(name))
			addContext(config, names[i])
			present.Insert(names[i])
		}
	}

	// 4. Members that have left. An entry that the user still relies on stays, and the hub answers that there is
	// no such member. Without its cluster, a context would lead kubectl to localhost:8080 or to the cluster it runs in.
	for entry, name := range written {
		if present.Has(entry) {
			continue
		}
		if entry != config.CurrentContext && isUntouched(config.Contexts[entry], entry) {
			delete(config.Contexts, entry)
		}
		if slices.ContainsFunc(slices.Collect(maps.Values(config.Contexts)), func(c *clientcmdapi.Context) bool { return c.Cluster == entry }) {
			e.setCluster(config, entry, proxy.Path(name))
		} else {
			delete(config.Clusters, entry)
		}
	}
}

// entryNames are the names that a member's cluster and context may have, the usual one first.
func entryNames(name string) []string { return []string{member.Context(name), "member/" + name} }

// memberClusters maps each cluster entry that this hub wrote for a member to that member's name.
func (e entries) memberClusters(config *clientcmdapi.Config) map[string]string {
	hub := cmp.Or(config.Clusters[member.HubContext], &clientcmdapi.Cluster{Server: e.address, CertificateAuthorityData: e.ca})
	written := map[string]string{}
	for entry, cluster := range config.Clusters {
		address, name, proxied := proxy.SplitURL(cluster.Server)
		if !proxied || !slices.Contains(entryNames(name), entry) {
			continue
		}
		// Hubs that take turns on one port differ only in their authority.
		ca := cluster.CertificateAuthorityData
		if bytes.Equal(ca, e.ca) || (address == hub.Server && (len(ca) == 0 || bytes.Equal(ca, hub.CertificateAuthorityData))) {
			written[entry] = name
		}
	}
	return written
}

// setCluster keeps the entry's other fields, such as proxy-url and extensions.
func (e entries) setCluster(config *clientcmdapi.Config, entry, path string) {
	cluster := cmp.Or(config.Clusters[entry], clientcmdapi.NewCluster())
	cluster.Server, cluster.CertificateAuthorityData = e.address+path, e.ca
	// kubectl refuses either of these beside the authority's data.
	cluster.CertificateAuthority, cluster.InsecureSkipTLSVerify = "", false
	config.Clusters[entry] = cluster
}

func addContext(config *clientcmdapi.Config, entry string) {
	if config.Contexts[entry] == nil {
		config.Contexts[entry] = &clientcmdapi.Context{Cluster: entry, AuthInfo: AdminUser}
	}
}

// isFreeContext reports whether the context of this name is absent, or leads to the cluster of the same name.
func isFreeContext(config *clientcmdapi.Config, entry string) bool {
	return config.Contexts[entry] == nil || config.Contexts[entry].Cluster == entry
}

// isUntouched reports whether a context is as addContext made it.
func isUntouched(context *clientcmdapi.Context, entry string) bool {
	return context != nil && context.Cluster == entry && context.AuthInfo == AdminUser && context.Namespace == "" && len(context.Extensions) == 0
}
