package server

import (
	"context"
	"net/http"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/request/x509"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/authorization/union"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	kubeauthenticator "k8s.io/kubernetes/pkg/kubeapiserver/authenticator"
	"k8s.io/kubernetes/pkg/serviceaccount"
	"k8s.io/kubernetes/plugin/pkg/auth/authenticator/token/bootstrap"
	"k8s.io/kubernetes/plugin/pkg/auth/authorizer/rbac"
)

// tokenIssuer does not name the plane's address, so tokens outlast a move.
const tokenIssuer = "https://kubernetes.default.svc.cluster.local"

// tokenCacheTTL is how long a token is accepted without being checked again.
const tokenCacheTTL = 10 * time.Second

func (p *Plane) authentication() (genericserver.AuthenticationInfo, error) {
	clientCA, err := dynamiccertificates.NewStaticCAContent("client-ca", p.config.Authority.CertPEM())
	if err != nil {
		return genericserver.AuthenticationInfo{}, err
	}
	keys, err := p.tokenKeys()
	if err != nil {
		return genericserver.AuthenticationInfo{}, err
	}
	config := kubeauthenticator.Config{
		Anonymous: apiserver.AnonymousAuthConfig{Enabled: true, Conditions: []apiserver.AnonymousAuthCondition{
			{Path: "/healthz"}, {Path: "/livez"}, {Path: "/readyz"}, {Path: "/version"}, {Path: "/version/"},
		}},
		ClientCAContentProvider:        clientCA,
		APIAudiences:                   authenticator.Audiences{tokenIssuer},
		ServiceAccountIssuers:          []string{tokenIssuer},
		ServiceAccountPublicKeysGetter: keys,
		ServiceAccountLookup:           true,
		ServiceAccountTokenGetter:      tokenGetter{p.client, p.config.Propagated},
		SecretsWriter:                  p.client.CoreV1(),
		TokenSuccessCacheTTL:           tokenCacheTTL,
	}
	if p.config.Role == Hub {
		config.BootstrapToken = true
		config.BootstrapTokenAuthenticator = bootstrap.NewTokenAuthenticator(p.tokens.Core().V1().Secrets().Lister().Secrets(metav1.NamespaceSystem))
	}
	requests, _, _, _, err := config.New(p.life)
	if err == nil && p.config.RenewalPath != "" {
		requests = p.acceptExpiredForRenewal(requests, clientCA)
	}
	return genericserver.AuthenticationInfo{Authenticator: requests, APIAudiences: config.APIAudiences}, err
}

// acceptExpiredForRenewal accepts an expired client certificate at RenewalPath. It may have expired while the hub was off.
func (p *Plane) acceptExpiredForRenewal(others authenticator.Request, ca dynamiccertificates.CAContentProvider) authenticator.Request {
	return authenticator.RequestFunc(func(r *http.Request) (*authenticator.Response, bool, error) {
		if r.URL.Path != p.config.RenewalPath || r.TLS == nil || len(r.TLS.PeerCertificates) == 0 || time.Now().Before(r.TLS.PeerCertificates[0].NotAfter) {
			return others.AuthenticateRequest(r)
		}
		atExpiry, _ := ca.VerifyOptions() // A static authority always has them.
		atExpiry.CurrentTime = r.TLS.PeerCertificates[0].NotAfter
		return x509.New(atExpiry, x509.CommonNameUserConversion).AuthenticateRequest(r)
	})
}

func (p *Plane) tokenKeys() (serviceaccount.PublicKeysGetter, error) {
	return serviceaccount.StaticPublicKeysGetter([]any{p.config.Authority.ServiceAccountKey().Public()})
}

func (p *Plane) authorization() (authorizer.Authorizer, authorizer.RuleResolver, error) {
	caches := p.informers.Rbac().V1()
	roles := rbac.New(
		&rbac.RoleGetter{Lister: caches.Roles().Lister()},
		&rbac.RoleBindingLister{Lister: caches.RoleBindings().Lister()},
		&rbac.ClusterRoleGetter{Lister: caches.ClusterRoles().Lister()},
		&rbac.ClusterRoleBindingLister{Lister: caches.ClusterRoleBindings().Lister()},
	)
	either, err := union.New(
		union.NamedAuthorizer{AuthorizerName: "administrators", Authorizer: authorizerfactory.NewPrivilegedGroups(user.SystemPrivilegedGroup)},
		union.NamedAuthorizer{AuthorizerName: "rbac", Authorizer: roles},
	)
	return either, roles, err
}

func bootstrapTokenInformers(client kubernetes.Interface) informers.SharedInformerFactory {
	return informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(metav1.NamespaceSystem),
		informers.WithTweakListOptions(func(options *metav1.ListOptions) {
			options.FieldSelector = "type=" + string(corev1.SecretTypeBootstrapToken)
		}))
}

// tokenGetter looks up what a service-account token is bound to. It reads
// through the API, since caches of all Secrets and Pods would cost much memory.
type tokenGetter struct {
	client     kubernetes.Interface
	propagated func(context.Context, *corev1.ServiceAccount) bool
}

// GetServiceAccount fails for a propagated account, which voids the tokens that
// it was given before it was propagated.
func (s tokenGetter) GetServiceAccount(ctx context.Context, namespace, name string) (*corev1.ServiceAccount, error) {
	account, err := s.client.CoreV1().ServiceAccounts(namespace).Get(ctx, name, metav1.GetOptions{})
	if err == nil && s.propagated != nil && s.propagated(ctx, account) {
		return nil, errPropagatedAccount
	}
	return account, err
}

func (s tokenGetter) GetPod(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	return s.client.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
}

func (s tokenGetter) GetSecret(ctx context.Context, namespace, name string) (*corev1.Secret, error) {
	return s.client.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
}

func (s tokenGetter) GetNode(ctx context.Context, name string) (*corev1.Node, error) {
	return s.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
}

func (s tokenGetter) GetValidatingWebhookConfiguration(ctx context.Context, name string) (*admissionregistrationv1.ValidatingWebhookConfiguration, error) {
	return s.client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(ctx, name, metav1.GetOptions{})
}

func (s tokenGetter) GetMutatingWebhookConfiguration(ctx context.Context, name string) (*admissionregistrationv1.MutatingWebhookConfiguration, error) {
	return s.client.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(ctx, name, metav1.GetOptions{})
}
