package access

import (
	"context"
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
)

func TestValidateClaim(t *testing.T) {
	members := map[string]types.UID{"oslo": "uid-oslo", "lima": "uid-lima", "reno": "uid-reno"}
	tests := map[string]struct {
		cluster Identity
		pinned  string
		joined  bool
		refusal string
	}{
		"an unclaimed cluster joins":              {cluster: Identity{ClusterID: "c"}},
		"its own member stays":                    {cluster: Identity{ClusterID: "c", Claim: Claim{HubID: "us", Name: "oslo", UID: "uid-oslo"}}, pinned: "c"},
		"a claim with only our UID is ours":       {cluster: Identity{ClusterID: "c", Claim: Claim{UID: "uid-oslo"}}},
		"the join command's claim is ours":        {cluster: Identity{ClusterID: "c", Claim: Claim{HubID: "us", Name: "oslo"}}},
		"a name is rejoined after a forced leave": {cluster: Identity{ClusterID: "c", Claim: Claim{HubID: "us", Name: "oslo", UID: "earlier"}}},
		"the claim of a departed member is void":  {cluster: Identity{ClusterID: "c", Claim: Claim{HubID: "us", Name: "pune", UID: "uid-pune"}}},
		"so is one whose name was reused":         {cluster: Identity{ClusterID: "c", Claim: Claim{HubID: "us", Name: "lima", UID: "earlier"}}},
		"and that of a member that was replaced":  {cluster: Identity{ClusterID: "c", Claim: Claim{HubID: "us", Name: "reno", UID: "uid-reno"}}},
		"one cluster cannot have two names":       {cluster: Identity{ClusterID: "c", Claim: Claim{HubID: "us", Name: "lima", UID: "uid-lima"}}, refusal: "already joined as lima"},
		"not even while the first is joining":     {cluster: Identity{ClusterID: "c", Claim: Claim{HubID: "us", Name: "lima"}}, refusal: "already joined as lima"},
		"one name cannot have two clusters":       {cluster: Identity{ClusterID: "c"}, pinned: "other", refusal: "the name oslo is taken"},
		"a second hub names the first": {
			cluster: Identity{ClusterID: "c", Claim: Claim{HubID: "them", Hub: "https://first:7443", Name: "oslo", UID: "x"}}, refusal: "belongs to the hub at https://first:7443",
		},
		"another control plane's claim matches": {cluster: Identity{ClusterID: "c", Claim: Claim{UID: "x"}}, refusal: "belongs to another control plane"},
		"a hub cannot join itself":              {cluster: Identity{ClusterID: "us"}, refusal: "the hub itself"},

		"the oldest version joins":           {cluster: Identity{ClusterID: "c", Version: "v1.20.0"}},
		"so does a vendor's build of it":     {cluster: Identity{ClusterID: "c", Version: "v1.20.0-eks-6b7464"}},
		"and a build with no version":        {cluster: Identity{ClusterID: "c", Version: "v0.0.0-master+$Format:%h$"}},
		"an older version is refused":        {cluster: Identity{ClusterID: "c", Version: "v1.19.16+k3s1"}, refusal: "Kubernetes 1.19.16, and a member needs 1.20 or later"},
		"versions are compared as numbers":   {cluster: Identity{ClusterID: "c", Version: "v1.9.11"}, refusal: "Kubernetes 1.9.11"},
		"an old member keeps its claim":      {cluster: Identity{ClusterID: "c", Version: "v1.17.2", Claim: Claim{HubID: "us", Name: "oslo"}}},
		"and gets back a claim that it lost": {cluster: Identity{ClusterID: "c", Version: "v1.17.2"}, joined: true},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			err := ClaimRequest{
				Claim: Claim{HubID: "us", Name: "oslo", UID: "uid-oslo"}, ClusterID: tt.pinned, Joined: tt.joined,
				Member: func(_ context.Context, name string) (types.UID, string, error) {
					return members[name], map[string]string{"lima": "c", "reno": "successor"}[name], nil
				},
			}.Validate(t.Context(), tt.cluster)
			if tt.refusal == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, tt.refusal)
			}
		})
	}
}

func TestATokenIsDueHalfwayThroughItsLife(t *testing.T) {
	jwt := func(claims string) string {
		return "e30." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".c2ln"
	}
	due, expires := renewalTime(jwt(`{"iat":1000,"exp":4600}`))
	assert.True(t, expires)
	assert.Equal(t, time.Unix(2800, 0), due)

	for _, lasting := range []string{jwt(`{"sub":"account"}`), "opaque", "a.b.c"} {
		_, expires = renewalTime(lasting)
		assert.False(t, expires, lasting)
	}
}

func TestReadKubeconfig(t *testing.T) {
	const clean = `apiVersion: v1
kind: Config
clusters:
- {name: a, cluster: {server: "https://a.invalid", certificate-authority: ca.crt}}
- {name: b, cluster: {server: "https://b.invalid"}}
users:
- name: u
  user:
    token: secret
contexts:
- {name: a, context: {cluster: a, user: u}}
- {name: b, context: {cluster: b, user: u}}
current-context: a
`
	tests := map[string]struct{ text, context, host, refusal string }{
		"the current context":    {text: clean, host: "https://a.invalid"},
		"a chosen context":       {text: clean, context: "b", host: "https://b.invalid"},
		"as Windows saves it":    {text: "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"), host: "https://a.invalid"},
		"an unknown context":     {text: clean, context: "c", refusal: `no context "c": it has a, b`},
		"several and no current": {text: strings.Replace(clean, "current-context: a", "", 1), refusal: "choose one of a, b"},
		"an empty file":          {refusal: "has no contexts"},
		"something else":         {text: "apiVersion: v1\nkind: Pod\n", refusal: "is not a kubeconfig"},
		"a missing certificate":  {text: strings.Replace(clean, "ca.crt", "lost.crt", 1), refusal: "lost.crt"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "config")
			require.NoError(t, os.WriteFile(path, []byte(tt.text), 0o600))
			require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(path), "ca.crt"), []byte("authority"), 0o600))
			config, err := ReadKubeconfig(path, tt.context)
			if tt.refusal != "" {
				require.ErrorContains(t, err, tt.refusal)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, tt.host, config.Host)
			assert.Equal(t, "secret", config.BearerToken)
			assert.Equal(t, tt.context == "", string(config.CAData) == "authority")
		})
	}
}
