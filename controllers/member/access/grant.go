package access

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

const (
	// AccountName names the service account that acts for the hub, and its token Secret.
	AccountName = corev1alpha1.MemberServiceAccountName
	// RoleName names that account's ClusterRole and ClusterRoleBinding.
	RoleName = corev1alpha1.MemberClusterRoleName
	// AgentName names the agent's Deployment and the Secret with its identity.
	AgentName = "flotilla-agent"
	// AgentJoinSecret holds the join kubeconfig of an agent that runs in its cluster.
	AgentJoinSecret = "flotilla-agent-join"

	// tokenLifetime is long, since a hub that is off cannot renew. Members may shorten it.
	tokenLifetime = 365 * 24 * time.Hour
)

// NewAccount returns the service account that acts for the hub, with its rights.
func NewAccount() (*corev1.ServiceAccount, *rbacv1.ClusterRole, *rbacv1.ClusterRoleBinding) {
	rbac := rbacv1.SchemeGroupVersion.String()
	account := &corev1.ServiceAccount{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"},
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: AccountName},
	}
	role := &rbacv1.ClusterRole{
		TypeMeta:   metav1.TypeMeta{APIVersion: rbac, Kind: "ClusterRole"},
		ObjectMeta: metav1.ObjectMeta{Name: RoleName},
		Rules: []rbacv1.PolicyRule{
			{Verbs: []string{"*"}, APIGroups: []string{"*"}, Resources: []string{"*"}},
			{Verbs: []string{"get"}, NonResourceURLs: []string{"*"}},
		},
	}
	binding := &rbacv1.ClusterRoleBinding{
		TypeMeta:   metav1.TypeMeta{APIVersion: rbac, Kind: "ClusterRoleBinding"},
		ObjectMeta: metav1.ObjectMeta{Name: RoleName},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: RoleName},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: Namespace, Name: AccountName}},
	}
	return account, role, binding
}

// Grant gives the hub a service account in a cluster that it has claimed, and
// returns a token that has been seen to work. config is an administrator's.
func Grant(ctx context.Context, config *rest.Config, hubID string) (string, error) {
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return "", err
	}
	if err := createAccount(ctx, kube, hubID); err != nil {
		return "", fmt.Errorf("create service account %s/%s and its rights: %w", Namespace, AccountName, err)
	}
	token, err := nonExpiringToken(ctx, kube)
	if token == "" && err == nil {
		token, err = requestToken(ctx, kube)
	}
	if err != nil {
		return "", fmt.Errorf("get a token for service account %s/%s: %w", Namespace, AccountName, err)
	}
	if err := tryToken(ctx, config, token); err != nil {
		return "", fmt.Errorf("the cluster does not accept the token of its own service account %s/%s at this address: %w", Namespace, AccountName, err)
	}
	return token, nil
}

// KeepAccount makes Grant use the service account that is there. A new one would void the token of an agent's pod.
func KeepAccount(ctx context.Context, kube kubernetes.Interface, hubID string) error {
	accounts := kube.CoreV1().ServiceAccounts(Namespace)
	account, err := accounts.Get(ctx, AccountName, metav1.GetOptions{})
	if err != nil || account.Annotations[hubIDAnnotation] == hubID {
		return client.IgnoreNotFound(err)
	}
	// An earlier hub may still hold the Secret's token.
	if err = kube.CoreV1().Secrets(Namespace).Delete(ctx, AccountName, metav1.DeleteOptions{}); client.IgnoreNotFound(err) == nil {
		metav1.SetMetaDataAnnotation(&account.ObjectMeta, hubIDAnnotation, hubID)
		_, err = accounts.Update(ctx, account, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("take over service account %s/%s from the agent: %w", Namespace, AccountName, err)
	}
	return nil
}

func createAccount(ctx context.Context, kube kubernetes.Interface, hubID string) error {
	account, role, binding := NewAccount()
	account.Annotations = map[string]string{hubIDAnnotation: hubID}
	accounts, secrets := kube.CoreV1().ServiceAccounts(Namespace), kube.CoreV1().Secrets(Namespace)

	// An earlier hub may still hold a token, which a new account voids. An account
	// with an owner is what an unjoin has left for the garbage collector.
	existing, err := accounts.Get(ctx, AccountName, metav1.GetOptions{})
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	if err != nil || existing.Annotations[hubIDAnnotation] != hubID || len(existing.OwnerReferences) > 0 {
		if err := secrets.Delete(ctx, AccountName, metav1.DeleteOptions{}); client.IgnoreNotFound(err) != nil {
			return err
		}
		if err := accounts.Delete(ctx, AccountName, metav1.DeleteOptions{}); client.IgnoreNotFound(err) != nil {
			return err
		}
		if _, err := accounts.Create(ctx, account, metav1.CreateOptions{}); client.IgnoreAlreadyExists(err) != nil {
			return err
		}
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: AccountName, Annotations: map[string]string{corev1.ServiceAccountNameKey: AccountName}},
		Type:       corev1.SecretTypeServiceAccountToken,
	}
	if _, err := secrets.Create(ctx, secret, metav1.CreateOptions{}); client.IgnoreAlreadyExists(err) != nil {
		return err
	}

	// The namespace owns the role and the binding, so deleting it by hand revokes the hub's rights.
	namespace, err := kube.CoreV1().Namespaces().Get(ctx, Namespace, metav1.GetOptions{})
	if err != nil {
		return err
	}
	role.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: Namespace, UID: namespace.UID}}
	binding.OwnerReferences = role.OwnerReferences
	if _, err = kube.RbacV1().ClusterRoles().Create(ctx, role, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
		_, err = kube.RbacV1().ClusterRoles().Update(ctx, role, metav1.UpdateOptions{})
	}
	if err != nil {
		return err
	}
	if _, err = kube.RbacV1().ClusterRoleBindings().Create(ctx, binding, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
		_, err = kube.RbacV1().ClusterRoleBindings().Update(ctx, binding, metav1.UpdateOptions{})
	}
	return err
}

// nonExpiringToken returns the token that never expires, or "" if no controller
// has filled in its Secret, as in a cluster that runs no controller manager.
func nonExpiringToken(ctx context.Context, kube kubernetes.Interface) (string, error) {
	secret, err := kube.CoreV1().Secrets(Namespace).Get(ctx, AccountName, metav1.GetOptions{})
	if err != nil {
		return "", client.IgnoreNotFound(err)
	}
	return string(secret.Data[corev1.ServiceAccountTokenKey]), nil
}

func requestToken(ctx context.Context, kube kubernetes.Interface) (string, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLifetime.Seconds()))}}
	request, err := kube.CoreV1().ServiceAccounts(Namespace).CreateToken(ctx, AccountName, request, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return request.Status.Token, nil
}

// tryToken retries, since a new account and binding take a moment to reach the API server's caches.
func tryToken(ctx context.Context, config *rest.Config, token string) error {
	config = rest.AnonymousClientConfig(config)
	config.BearerToken = token
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	_ = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, 15*time.Second, true, func(context.Context) (bool, error) {
		_, err = ClusterID(ctx, kube)
		return err == nil, nil
	}) // Giving up leaves err set.
	return err
}

// Renew returns the token that the hub should hold from now on: one that never
// expires if there is one, a new one when half of this one's lifetime has passed, or else the same.
func Renew(ctx context.Context, kube kubernetes.Interface, token string, now time.Time) (string, error) {
	due, expires := renewalTime(token)
	if !expires {
		return token, nil
	}
	if lasting, err := nonExpiringToken(ctx, kube); lasting != "" || err != nil {
		return lasting, err
	}
	if now.Before(due) {
		return token, nil
	}
	return requestToken(ctx, kube)
}

// renewalTime returns the middle of a JWT's lifetime. It does not check the signature.
func renewalTime(token string) (due time.Time, expires bool) {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return time.Time{}, false
	}
	var claims struct{ Iat, Exp int64 }
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	if err != nil || json.Unmarshal(payload, &claims) != nil || claims.Exp == 0 {
		return time.Time{}, false
	}
	return time.Unix(claims.Iat+(claims.Exp-claims.Iat)/2, 0), true
}
