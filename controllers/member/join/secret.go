package join

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
)

// createSecret always makes a new Secret, so that a member's address and
// credentials change in one write, and can be changed back in one.
func (a *attempt) createSecret(ctx context.Context, token string) error {
	values := map[string]string{
		corev1alpha1.ServiceAccountTokenKey: token, corev1alpha1.CertificateAuthorityKey: string(a.Cluster.CAData),
		member.ServerNameKey: a.Cluster.ServerName,
	}
	// Proxy is set only by a kubeconfig's proxy-url. The environment's proxy is this machine's, not the hub's.
	if a.Cluster.Proxy != nil {
		proxy, err := a.Cluster.Proxy(&http.Request{})
		if err != nil {
			return err
		}
		values[member.ProxyURLKey] = proxy.String()
	}
	maps.DeleteFunc(values, func(_, value string) bool { return value == "" })
	secret := &corev1.Secret{StringData: values, ObjectMeta: metav1.ObjectMeta{
		Namespace: access.Namespace, GenerateName: fmt.Sprintf("%.50s-", strings.ReplaceAll(a.Name, ".", "-")),
		Annotations: map[string]string{access.MadeForAnnotation: a.Name},
	}}
	if err := a.hub.Create(ctx, secret); err != nil {
		return fmt.Errorf("store the member's credentials on the hub: %w", err)
	}
	a.secret = secret
	return nil
}

// adoptSecret makes the member the owner of its Secret, and deletes the Secrets of earlier joins.
func (a *attempt) adoptSecret(ctx context.Context) error {
	owned := a.secret.DeepCopy()
	owned.OwnerReferences = []metav1.OwnerReference{{APIVersion: corev1alpha1.GroupVersion.String(), Kind: "FederatedCluster", Name: a.Name, UID: a.after.UID}}
	if err := a.hub.Patch(ctx, owned, client.MergeFrom(a.secret)); err != nil {
		return err
	}
	return access.DeleteSecrets(ctx, a.hub, a.Name, a.after.Spec.SecretRef.Name)
}
