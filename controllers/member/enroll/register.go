package enroll

import (
	"context"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
)

func (h *Hub) register(ctx context.Context, tokenID string, asked Request, dryRun bool) (Response, error) {
	// The API server remembers a good token for a while, and revoking should not wait for that.
	if _, valid, err := LookUpToken(ctx, h.Kube, tokenID); err != nil {
		return Response{}, err
	} else if !valid {
		return Response{}, apierrors.NewUnauthorized("the join token has expired or been revoked")
	}
	csr, err := parseCSR(asked.CSR)
	if err = errors.Join(member.ValidateName(asked.Name), member.ValidateLabels(asked.Labels), err); err != nil {
		return Response{}, apierrors.NewBadRequest(err.Error())
	}
	key := fmt.Sprintf("sha256:%x", sha256.Sum256(csr.RawSubjectPublicKeyInfo))

	cluster := &corev1alpha1.FederatedCluster{}
	err = h.Reader.Get(ctx, client.ObjectKey{Name: asked.Name}, cluster)
	if apierrors.IsNotFound(err) {
		cluster, err = h.create(ctx, asked, key, dryRun)
	}
	if apierrors.IsAlreadyExists(err) { // Perhaps by an earlier try of the same agent.
		err = h.Reader.Get(ctx, client.ObjectKey{Name: asked.Name}, cluster)
	}
	if err != nil {
		return Response{}, err
	}
	if cluster.Annotations[KeyAnnotation] != key || cluster.Spec.Connection != corev1alpha1.ConnectionAgent || cluster.DeletionTimestamp != nil {
		return Response{}, refusal(http.StatusConflict, metav1.StatusReasonConflict, access.NameTaken(asked.Name).Error())
	}
	if dryRun {
		return Response{}, nil
	}
	return h.sign(csr, cluster.Name, cluster.UID)
}

func (h *Hub) create(ctx context.Context, asked Request, key string, dryRun bool) (*corev1alpha1.FederatedCluster, error) {
	cluster := &corev1alpha1.FederatedCluster{
		ObjectMeta: metav1.ObjectMeta{Name: asked.Name, Labels: asked.Labels, Annotations: map[string]string{KeyAnnotation: key}},
		Spec:       corev1alpha1.FederatedClusterSpec{Connection: corev1alpha1.ConnectionAgent},
	}
	// This is a courtesy, not a check of the agent's word: the hub reads the claim itself through the tunnel.
	err := member.NewBid(h.Reader, h.ID, h.Address, asked.Name, nil).Judge(ctx, asked.Cluster)
	if refused := (*access.Refusal)(nil); errors.As(err, &refused) {
		return nil, refusal(http.StatusConflict, metav1.StatusReasonConflict, refused.Error())
	}
	if err != nil {
		return nil, err
	}
	var options []client.CreateOption
	if dryRun {
		options = append(options, client.DryRunAll)
	}
	return cluster, h.Writer.Create(ctx, cluster, options...)
}

func (h *Hub) renew(ctx context.Context, name string, uid types.UID, asked Request) (Response, error) {
	if err := h.stillMember(ctx, name, uid); err != nil {
		return Response{}, err
	}
	csr, err := parseCSR(asked.CSR)
	if err != nil {
		return Response{}, apierrors.NewBadRequest(err.Error())
	}
	return h.sign(csr, name, uid)
}

func (h *Hub) tunnel(w http.ResponseWriter, r *http.Request, name string, uid types.UID) error {
	if err := h.stillMember(r.Context(), name, uid); err != nil {
		return err
	}
	dock, ok := h.Dock(name, uid)
	if !ok {
		return apierrors.NewServiceUnavailable("this hub is not ready for the member yet")
	}
	dock.ServeHTTP(w, r)
	return nil
}

func (h *Hub) stillMember(ctx context.Context, name string, uid types.UID) error {
	var cluster corev1alpha1.FederatedCluster
	if err := h.Reader.Get(ctx, client.ObjectKey{Name: name}, &cluster); client.IgnoreNotFound(err) != nil {
		return err
	}
	if cluster.UID != uid || cluster.Spec.Connection != corev1alpha1.ConnectionAgent {
		return refusal(http.StatusGone, metav1.StatusReasonGone, fmt.Sprintf("member %s has been unjoined, or no longer uses an agent", name))
	}
	return nil
}

// sign takes nothing from the request but its key.
func (h *Hub) sign(csr *x509.CertificateRequest, name string, uid types.UID) (Response, error) {
	certificate, err := h.Authority.SignClient(csr.PublicKey, agentUser(name, uid), nil, CertificateLife)
	return Response{Certificate: string(certificate)}, err
}

func parseCSR(text string) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return nil, errors.New("csr must be a PEM certificate request")
	}
	csr, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("csr: %w", err)
	}
	if key, ok := csr.PublicKey.(*rsa.PublicKey); ok && (key.N.BitLen() < 2048 || key.N.BitLen() > 8192) {
		return nil, errors.New("csr: an RSA key must have 2048 to 8192 bits")
	}
	// Without this, anyone who had seen a member's public key could ask in its name.
	if err := csr.CheckSignature(); err != nil {
		return nil, fmt.Errorf("csr: %w", err)
	}
	return csr, nil
}
