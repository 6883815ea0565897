package sandbox

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/server/pki"
)

const certificateLife = 365 * 24 * time.Hour

// ensureKubeconfig keeps the Secret that Cluster API, and people, look for.
func (s *Sandboxes) ensureKubeconfig(ctx context.Context, cluster *infrav1.KinkCluster, clusterName string) error {
	authority, err := s.authority(cluster)
	if err != nil {
		return err
	}
	key := client.ObjectKey{Namespace: cluster.Namespace, Name: objectName(clusterName, "-kubeconfig")}
	err = s.ensureSecret(ctx, cluster, key, infrav1.KubeconfigSecretType, func(secret *corev1.Secret) error {
		admin, err := currentCertificate(authority, "kubernetes-admin", certificateIn(secret.Data[infrav1.KubeconfigSecretKey]), time.Now())
		if err != nil {
			return err
		}
		metav1.SetMetaDataLabel(&secret.ObjectMeta, infrav1.ClusterNameLabel, labelValue(clusterName))
		if !metav1.IsControlledBy(secret, cluster) {
			secret.OwnerReferences = []metav1.OwnerReference{ownedBy(cluster)}
		}
		secret.Data[infrav1.KubeconfigSecretKey], err = kubeconfig(clusterName, cluster.Spec.ControlPlaneEndpoint, authority.CertPEM(), admin)
		return err
	})
	if err != nil {
		return err
	}
	// The cluster name may have changed.
	return s.deleteSecrets(ctx, cluster.UID, cluster.Namespace, infrav1.KubeconfigSecretType, key.Name)
}

func kubeconfig(name string, endpoint infrav1.APIEndpoint, caPEM []byte, admin pki.KeyPair) ([]byte, error) {
	adminName := name + "-admin"
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: serverURL(endpoint.Host, endpoint.Port), CertificateAuthorityData: caPEM}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{adminName: {ClientCertificateData: admin.CertPEM, ClientKeyData: admin.KeyPEM}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: adminName}},
		CurrentContext: name,
	})
}

func serverURL(host string, port int32) string {
	return "https://" + net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// certificateIn is empty if the kubeconfig is unreadable, which has it written anew.
func certificateIn(kubeconfig []byte) pki.KeyPair {
	config, err := clientcmd.Load(kubeconfig)
	if err != nil || config.Contexts[config.CurrentContext] == nil {
		return pki.KeyPair{}
	}
	info := config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo]
	if info == nil {
		return pki.KeyPair{}
	}
	return pki.KeyPair{CertPEM: info.ClientCertificateData, KeyPEM: info.ClientKeyData}
}

// currentCertificate returns have if it works and has half its life left, and otherwise a new one.
func currentCertificate(authority *pki.Authority, name string, have pki.KeyPair, now time.Time) (pki.KeyPair, error) {
	return authority.EnsureAdmin(have, name, certificateLife, now.Add(certificateLife/2))
}

// ensureSecret creates or corrects one of the cluster's Secrets, and never takes over another's.
func (s *Sandboxes) ensureSecret(ctx context.Context, cluster *infrav1.KinkCluster, key client.ObjectKey, kind corev1.SecretType, fill func(*corev1.Secret) error) error {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Type: kind}
	_, err := controllerutil.CreateOrUpdate(ctx, s.client, secret, func() error {
		if secret.UID != "" && !belongsTo(secret, cluster.UID) {
			return blockedf(infrav1.NameConflictReason, "Secret %s exists and is not this sandbox's. Delete it, or give the cluster another name.", key)
		}
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, infrav1.KinkClusterUIDAnnotation, string(cluster.UID))
		// Otherwise a policy or Placement for the namespace would carry the credentials to members.
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, corev1alpha1.NoFederatedResourceAnnotation, "true")
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		return fill(secret)
	})
	if err != nil {
		return fmt.Errorf("write Secret %s: %w", key, err)
	}
	return nil
}

// deleteSecrets deletes a sandbox's Secrets of one type in a namespace, but for the one named keep.
func (s *Sandboxes) deleteSecrets(ctx context.Context, cluster types.UID, namespace string, kind corev1.SecretType, keep string) error {
	var secrets corev1.SecretList
	if err := s.client.List(ctx, &secrets, client.InNamespace(namespace), client.MatchingFields{"type": string(kind)}); err != nil {
		return err
	}
	for i := range secrets.Items {
		if secret := &secrets.Items[i]; belongsTo(secret, cluster) && secret.Name != keep {
			if err := s.delete(ctx, secret); err != nil {
				return err
			}
		}
	}
	return nil
}

func belongsTo(object client.Object, cluster types.UID) bool {
	return object.GetAnnotations()[infrav1.KinkClusterUIDAnnotation] == string(cluster)
}
