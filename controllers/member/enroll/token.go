package enroll

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

const (
	// DefaultTokenLife is how long a join token lasts unless another time is asked for.
	DefaultTokenLife = 24 * time.Hour

	// joinGroup tells our bootstrap tokens from those that are only stored on the hub, for members.
	joinGroup = bootstrapapi.BootstrapDefaultGroup + ":flotilla"

	// These annotations of a token's Secret hold its Replacement.
	replacesAnnotation            = "flotilla.sh/replaces-member"
	replacesIncarnationAnnotation = "flotilla.sh/replaces-incarnation"

	// replacementExtension of a join kubeconfig's context tells the agent which member the token replaces.
	replacementExtension = "flotilla.sh/replacement"
)

// A Token is a Kubernetes bootstrap token that may register members.
type Token struct {
	Value   string
	Expires time.Time
	// Replaces is the zero value for a token that registers new members.
	Replaces Replacement
}

// A Replacement names the member that a token can give to another cluster, for as long as it has this incarnation.
type Replacement struct {
	Member      string    `json:"member"`
	Incarnation types.UID `json:"-"`
}

// TokenID is the part of a token that is not secret.
func TokenID(token string) string {
	if id, _, found := strings.Cut(token, "."); found {
		return id
	}
	return ""
}

// Secret names the Secret in kube-system whose deletion revokes the token.
func (t Token) Secret() string { return bootstraputil.BootstrapTokenSecretName(TokenID(t.Value)) }

// NewToken makes a join token on the hub. If replaces is not nil, the token is good only for replacing that member, once.
func NewToken(ctx context.Context, hub kubernetes.Interface, life time.Duration, replaces *corev1alpha1.FederatedCluster) (Token, error) {
	value, err := bootstraputil.GenerateBootstrapToken()
	if err != nil {
		return Token{}, err
	}
	token := Token{Value: value, Expires: time.Now().Add(life).UTC().Truncate(time.Second)}
	id, secret, _ := strings.Cut(value, ".")
	annotations, purpose := map[string]string{corev1alpha1.NoFederatedResourceAnnotation: "true"}, "flotilla agents register new members"
	if replaces != nil {
		token.Replaces, purpose = Replacement{Member: replaces.Name, Incarnation: health.Incarnation(replaces)}, "one flotilla agent replace member "+replaces.Name
		annotations[replacesAnnotation], annotations[replacesIncarnationAnnotation] = token.Replaces.Member, string(token.Replaces.Incarnation)
	}
	_, err = hub.CoreV1().Secrets(metav1.NamespaceSystem).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: token.Secret(), Annotations: annotations},
		Type:       bootstrapapi.SecretTypeBootstrapToken,
		StringData: map[string]string{
			bootstrapapi.BootstrapTokenDescriptionKey:      "Lets " + purpose + ". Delete this Secret to revoke it.",
			bootstrapapi.BootstrapTokenIDKey:               id,
			bootstrapapi.BootstrapTokenSecretKey:           secret,
			bootstrapapi.BootstrapTokenExpirationKey:       token.Expires.Format(time.RFC3339),
			bootstrapapi.BootstrapTokenUsageAuthentication: "true",
			bootstrapapi.BootstrapTokenExtraGroupsKey:      joinGroup,
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return Token{}, fmt.Errorf("create a join token: %w", err)
	}
	return token, nil
}

// LookUpToken reports whether the token with that ID is neither revoked nor expired.
func LookUpToken(ctx context.Context, hub kubernetes.Interface, id string) (token Token, valid bool, err error) {
	secret, err := hub.CoreV1().Secrets(metav1.NamespaceSystem).Get(ctx, bootstraputil.BootstrapTokenSecretName(id), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Token{}, false, nil
	}
	if err != nil {
		return Token{}, false, fmt.Errorf("read join token %s: %w", id, err)
	}
	token.Value = id + "." + string(secret.Data[bootstrapapi.BootstrapTokenSecretKey])
	token.Replaces = Replacement{Member: secret.Annotations[replacesAnnotation], Incarnation: types.UID(secret.Annotations[replacesIncarnationAnnotation])}
	expiry := string(secret.Data[bootstrapapi.BootstrapTokenExpirationKey])
	if expiry == "" {
		return token, secret.DeletionTimestamp == nil, nil
	}
	// An unreadable date gives the zero time: expired, as the API server sees it too.
	token.Expires, _ = time.Parse(time.RFC3339, expiry)
	return token, secret.DeletionTimestamp == nil && time.Now().Before(token.Expires), nil
}

// Kubeconfig is what a member needs in order to join, and no more.
func (t Token) Kubeconfig(address string, ca []byte) *clientcmdapi.Config {
	const name = "join"
	use := &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	if t.Replaces.Member != "" {
		raw, _ := json.Marshal(t.Replaces) // A string always encodes.
		use.Extensions = map[string]runtime.Object{replacementExtension: &runtime.Unknown{Raw: raw}}
	}
	return &clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: address, CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: t.Value}},
		Contexts:       map[string]*clientcmdapi.Context{name: use},
		CurrentContext: name,
	}
}

// ReplacedBy returns the member that a join kubeconfig with one context replaces, or "". The hub goes by the token alone.
func ReplacedBy(kubeconfig *clientcmdapi.Config) string {
	var replaces Replacement
	for _, use := range kubeconfig.Contexts {
		if extension, ok := use.Extensions[replacementExtension].(*runtime.Unknown); ok {
			_ = json.Unmarshal(extension.Raw, &replaces) // Without a name from here the agent needs --name, as the hub then tells it.
		}
	}
	return replaces.Member
}

// IsLoopback reports whether a server URL works only on its own machine.
func IsLoopback(address string) bool {
	parsed, err := url.Parse(address)
	if err != nil {
		return false
	}
	ip, _ := netip.ParseAddr(parsed.Hostname()) // A name gives the zero address, which is not loopback.
	return ip.IsLoopback() || parsed.Hostname() == "localhost"
}
