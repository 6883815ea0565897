package sandbox

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/server/pki"
)

// Why a sandbox is not Joined, besides the reasons why it is not Ready.
const (
	reasonJoining      = "Joining"
	reasonLeaving      = "Leaving"
	reasonJoinDisabled = "JoinDisabled"
)

// leaveGrace is how long a running sandbox's member may take to leave in good order.
const leaveGrace = 30 * time.Second

// reconcileMembership returns a blocker unless the sandbox is a member that has joined.
// A deleted member is kept correct too, since it cannot go until the hub has reached it.
func (s *Sandboxes) reconcileMembership(ctx context.Context, cluster *infrav1.KinkCluster) error {
	name := cluster.Spec.MemberName
	if !ptr.Deref(cluster.Spec.Join, true) {
		if left, err := s.leave(ctx, cluster.UID); err != nil {
			return err
		} else if !left {
			return blockedf(reasonLeaving, "Member %s is being removed.", name)
		}
		return blockedf(reasonJoinDisabled, "The sandbox is not a member, because spec.join is false.")
	}

	member := &corev1alpha1.FederatedCluster{}
	err := s.client.Get(ctx, client.ObjectKey{Name: name}, member)
	missing := apierrors.IsNotFound(err)
	switch {
	case missing:
		member = &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Name: name}}
	case err != nil:
		return err
	case !belongsTo(member, cluster.UID):
		return blockedf(infrav1.NameConflictReason, "Member %s exists and is not this sandbox. Unjoin it, or create the KinkCluster again with another spec.memberName.", name)
	}
	secretName, err := s.ensureMemberSecret(ctx, cluster)
	if err != nil {
		return err
	}

	before := member.DeepCopy()
	metav1.SetMetaDataAnnotation(&member.ObjectMeta, infrav1.KinkClusterUIDAnnotation, string(cluster.UID))
	copyLabels(&member.ObjectMeta, cluster.Labels)
	// The advertised host is for clients elsewhere; the listener is always here.
	member.Spec.APIEndpoint, member.Spec.SecretRef.Name = serverURL(loopback, cluster.Spec.ControlPlaneEndpoint.Port), secretName
	switch {
	case missing:
		err = s.client.Create(ctx, member)
	case !equality.Semantic.DeepEqual(before, member):
		err = s.client.Update(ctx, member)
	}
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) {
		return blockedf(infrav1.NameConflictReason, "The hub refuses member %s: %v. Create the KinkCluster again with another spec.memberName.", name, err)
	} else if err != nil {
		return fmt.Errorf("write FederatedCluster %s: %w", name, err)
	}

	switch joined := member.Condition(corev1alpha1.ClusterJoined); {
	case member.DeletionTimestamp != nil:
		return blockedf(reasonJoining, "Member %s was deleted, and joins again once it has gone. To leave for good, set spec.join to false.", name)
	case joined == nil:
		return blockedf(reasonJoining, "Member %s is joining.", name)
	case !member.IsJoined():
		return blockedf(reasonJoining, "Member %s has not joined yet: %s", name, joined.Message)
	}
	return nil
}

func (s *Sandboxes) ensureMemberSecret(ctx context.Context, cluster *infrav1.KinkCluster) (name string, err error) {
	authority, err := s.authority(cluster)
	if err != nil {
		return "", err
	}
	key := client.ObjectKey{Namespace: corev1alpha1.SystemNamespace, Name: objectName(cluster.Spec.MemberName, "-sandbox")}
	const caKey, certKey, keyKey = corev1alpha1.CertificateAuthorityKey, corev1alpha1.ClientCertificateKey, corev1alpha1.ClientKeyKey
	return key.Name, s.ensureSecret(ctx, cluster, key, corev1.SecretTypeOpaque, func(secret *corev1.Secret) error {
		hub, err := currentCertificate(authority, "flotilla-hub", pki.KeyPair{CertPEM: secret.Data[certKey], KeyPEM: secret.Data[keyKey]}, time.Now())
		secret.Data[caKey], secret.Data[certKey], secret.Data[keyKey] = authority.CertPEM(), hub.CertPEM, hub.KeyPEM
		return err
	})
}

// copyLabels gives member these labels, takes away those it was given before, and leaves the rest.
func copyLabels(member *metav1.ObjectMeta, labels map[string]string) {
	for key := range strings.SplitSeq(member.Annotations[copiedLabelsAnnotation], ",") {
		delete(member.Labels, key)
	}
	var mirrored []string
	for key, value := range labels {
		if !tracksOwnership(key) {
			metav1.SetMetaDataLabel(member, key, value)
			mirrored = append(mirrored, key)
		}
	}
	slices.Sort(mirrored)
	metav1.SetMetaDataAnnotation(member, copiedLabelsAnnotation, strings.Join(mirrored, ","))
}

// tracksOwnership reports whether a deployment tool would prune a member that had this label.
func tracksOwnership(label string) bool {
	domain, _, _ := strings.Cut(label, "/")
	return label == "app.kubernetes.io/instance" || label == "app.kubernetes.io/managed-by" ||
		domain == "argocd.argoproj.io" || domain == "applyset.kubernetes.io" || strings.HasSuffix(domain, ".toolkit.fluxcd.io")
}

// leave removes the sandbox's member, then its Secret, and reports whether both are gone.
func (s *Sandboxes) leave(ctx context.Context, cluster types.UID) (bool, error) {
	var members corev1alpha1.FederatedClusterList
	if err := s.client.List(ctx, &members); err != nil {
		return false, err
	}
	for i := range members.Items {
		member := &members.Items[i]
		if !belongsTo(member, cluster) {
			continue
		}
		if member.DeletionTimestamp == nil {
			return false, s.delete(ctx, member)
		}
		// Nobody can clean up inside a sandbox that does not run.
		if s.instance(cluster) != nil && time.Since(member.DeletionTimestamp.Time) < leaveGrace {
			return false, nil
		}
		member.Finalizers = nil
		if err := s.client.Update(ctx, member); client.IgnoreNotFound(err) != nil {
			return false, fmt.Errorf("release FederatedCluster %s: %w", member.Name, err)
		}
	}
	return true, s.deleteSecrets(ctx, cluster, corev1alpha1.SystemNamespace, corev1.SecretTypeOpaque, "")
}
