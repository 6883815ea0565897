package kubeconfig

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/flotilla-sh/flotilla/controllers/member/proxy"
	"github.com/flotilla-sh/flotilla/server/pki"
)

func hubWith(members ...string) entries {
	return entries{address: "https://127.0.0.1:7443", ca: []byte("ca"), admin: pki.KeyPair{CertPEM: []byte("cert"), KeyPEM: []byte("key")}, members: members}
}

// written returns a file that has the members lima and oslo.
func written(t *testing.T) *adminFile {
	f := &adminFile{path: filepath.Join(t.TempDir(), AdminFile), current: "hub"}
	update(t, f, hubWith("lima", "oslo"))
	return f
}

func update(t *testing.T, f *adminFile, ours entries) *clientcmdapi.Config {
	t.Helper()
	_, err := f.update(t.Context(), ours)
	require.NoError(t, err)
	wrote, err := f.update(t.Context(), ours)
	require.NoError(t, err)
	assert.False(t, wrote, "a current file is not written")
	config, err := clientcmd.LoadFromFile(f.path)
	require.NoError(t, err)
	require.NoError(t, clientcmd.Validate(*config))
	return config
}

func edit(t *testing.T, f *adminFile, change func(*clientcmdapi.Config)) {
	t.Helper()
	config, err := clientcmd.LoadFromFile(f.path)
	require.NoError(t, err)
	change(config)
	require.NoError(t, clientcmd.WriteToFile(*config, f.path))
}

func addOwn(name, server, ca string) func(*clientcmdapi.Config) {
	return func(c *clientcmdapi.Config) {
		c.Clusters[name] = &clientcmdapi.Cluster{Server: server, CertificateAuthorityData: []byte(ca)}
		c.AuthInfos["me"] = &clientcmdapi.AuthInfo{Token: "secret"}
		c.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: "me"}
	}
}

func TestMembersComeAndGo(t *testing.T) {
	tests := map[string]struct {
		user               func(*clientcmdapi.Config)
		members            []string
		contexts, clusters []string
	}{
		"one joins and one leaves": {
			user:    func(*clientcmdapi.Config) {},
			members: []string{"lima", "pune"}, contexts: []string{"hub", "lima", "pune"},
		},
		"the current context outlasts its member": {
			user:     func(c *clientcmdapi.Config) { c.CurrentContext = "oslo" },
			contexts: []string{"hub", "oslo"},
		},
		"an unset current context stays unset": {
			user:     func(c *clientcmdapi.Config) { c.CurrentContext = "" },
			contexts: []string{"hub"},
		},
		"a context that the user changed outlasts its member": {
			user:     func(c *clientcmdapi.Config) { c.Contexts["oslo"].Namespace = "shop" },
			contexts: []string{"hub", "oslo"},
		},
		"the user's context keeps the cluster that it names": {
			user: func(c *clientcmdapi.Config) {
				c.Contexts["mine"] = &clientcmdapi.Context{Cluster: "oslo", AuthInfo: AdminUser}
			},
			contexts: []string{"hub", "mine"}, clusters: []string{"hub", "oslo"},
		},
		"a member does not take the name of the user's entry": {
			user:    addOwn("pune", "https://pune.invalid", "other"),
			members: []string{"pune"}, contexts: []string{"hub", "member/pune", "pune"},
		},
		"nor that of the hub": {
			user:    func(*clientcmdapi.Config) {},
			members: []string{"hub"}, contexts: []string{"hub", "member/hub"},
		},
		"another hub's member is the user's entry": {
			user:     addOwn("reno", "https://127.0.0.1:7443"+proxy.Path("reno"), "other"),
			contexts: []string{"hub", "reno"},
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			f := written(t)
			var before *clientcmdapi.Config
			edit(t, f, func(c *clientcmdapi.Config) {
				tt.user(c)
				before = c
			})
			config := update(t, f, hubWith(tt.members...))
			assert.Equal(t, before.CurrentContext, config.CurrentContext)
			assert.Equal(t, tt.contexts, slices.Sorted(maps.Keys(config.Contexts)))
			if tt.clusters == nil {
				tt.clusters = tt.contexts
			}
			assert.Equal(t, tt.clusters, slices.Sorted(maps.Keys(config.Clusters)))
			for entry, cluster := range config.Clusters {
				if old := before.Clusters[entry]; old != nil {
					assert.Equal(t, old.Server, cluster.Server, entry)
				}
			}
		})
	}
}

func TestANewAddressAndNewKeysChangeNothingElse(t *testing.T) {
	f := written(t)
	note := map[string]runtime.Object{"note": &runtime.Unknown{Raw: []byte(`{"by":"me"}`)}}
	edit(t, f, func(c *clientcmdapi.Config) {
		addOwn("work", "https://work.invalid", "other")(c)
		c.CurrentContext, c.Extensions = "lima", note
		c.Contexts["hub"].Namespace, c.Contexts["lima"].Extensions, c.Clusters["lima"].ProxyURL = "shop", note, "socks5://127.0.0.1:1080"
	})
	want, err := clientcmd.LoadFromFile(f.path)
	require.NoError(t, err)

	moved := entries{address: "https://127.0.0.1:8443", ca: []byte("ca2"), admin: pki.KeyPair{CertPEM: []byte("cert2"), KeyPEM: []byte("key2")}, members: []string{"lima", "oslo"}}
	for entry, path := range map[string]string{"hub": "", "lima": proxy.Path("lima"), "oslo": proxy.Path("oslo")} {
		want.Clusters[entry].Server, want.Clusters[entry].CertificateAuthorityData = moved.address+path, moved.ca
	}
	want.AuthInfos[AdminUser].ClientCertificateData, want.AuthInfos[AdminUser].ClientKeyData = moved.admin.CertPEM, moved.admin.KeyPEM
	assert.Equal(t, want, update(t, f, moved))
}

func TestADamagedFileIsKeptAndItsCurrentContextToo(t *testing.T) {
	for name, tt := range map[string]struct{ text, current string }{
		"the line can be read":    {"clusters: [\ncurrent-context: \"oslo\"\n", "oslo"},
		"the last one seen stays": {"{{{ mine", "lima"},
	} {
		t.Run(name, func(t *testing.T) {
			f := written(t)
			edit(t, f, func(c *clientcmdapi.Config) { c.CurrentContext = "lima" })
			update(t, f, hubWith("lima", "oslo"))
			require.NoError(t, os.WriteFile(f.path, []byte(tt.text), 0o600))

			assert.Equal(t, tt.current, update(t, f, hubWith("lima", "oslo")).CurrentContext)
			kept, err := filepath.Glob(f.path + ".damaged-*")
			require.NoError(t, err)
			require.Len(t, kept, 1)
			text, err := os.ReadFile(kept[0])
			require.NoError(t, err)
			assert.Equal(t, tt.text, string(text))
		})
	}
}

func TestTheHubWaitsForKubectl(t *testing.T) {
	f := written(t)
	config, err := clientcmd.LoadFromFile(f.path)
	require.NoError(t, err)

	// kubectl has taken the lock and emptied the file, and has yet to write it.
	require.NoError(t, os.WriteFile(f.path+".lock", nil, 0o600))
	require.NoError(t, os.Truncate(f.path, 0))
	done := make(chan error, 1)
	go func() {
		_, err := f.update(t.Context(), hubWith("lima", "oslo", "pune"))
		done <- err
	}()
	require.Eventually(t, func() bool {
		_, err := os.Stat(f.path + ".new")
		return err == nil
	}, abandonedAfter, time.Millisecond)
	addOwn("work", "https://work.invalid", "other")(config)
	config.CurrentContext = "work"
	require.NoError(t, clientcmd.WriteToFile(*config, f.path))
	require.NoError(t, os.Remove(f.path+".lock"))

	require.NoError(t, <-done)
	config, err = clientcmd.LoadFromFile(f.path)
	require.NoError(t, err)
	assert.Equal(t, "work [hub lima oslo pune work]", fmt.Sprint(config.CurrentContext, " ", slices.Sorted(maps.Keys(config.Contexts))))
}

func TestAnAbandonedLockIsTakenOver(t *testing.T) {
	f := written(t)
	require.NoError(t, os.WriteFile(f.path+".lock", nil, 0o600))
	require.NoError(t, os.Chtimes(f.path+".lock", time.Time{}, time.Now().Add(-time.Hour)))
	assert.Contains(t, update(t, f, hubWith("pune")).Contexts, "pune")
	assert.NoFileExists(t, f.path+".lock")
}
