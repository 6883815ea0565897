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
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
)

func (s *Server) register(ctx context.Context, tokenID string, asked Request, dryRun bool) (Response, error) {
	// The API server caches a valid token for a while, but a revoked one must stop at once.
	token, valid, err := LookUpToken(ctx, s.options.Kube, tokenID)
	if err != nil {
		return Response{}, err
	}
	if !valid {
		return Response{}, apierrors.NewUnauthorized("the join token has expired or been revoked")
	}
	csr, err := parseCSR(asked.CSR)
	if err = errors.Join(member.ValidateName(asked.Name), member.ValidateLabels(asked.Labels), err); err != nil {
		return Response{}, apierrors.NewBadRequest(err.Error())
	}
	key := fmt.Sprintf("sha256:%x", sha256.Sum256(csr.RawSubjectPublicKeyInfo))

	var cluster *corev1alpha1.FederatedCluster
	if token.Replaces.Member != "" {
		cluster, err = s.replace(ctx, token.Replaces, asked, key, dryRun)
	} else {
		cluster, err = s.add(ctx, asked, key, dryRun)
	}
	if err != nil || dryRun {
		return Response{}, err
	}
	return s.sign(csr, cluster.Name, health.Incarnation(cluster))
}

// add returns a new member, or the one that the same key has registered before.
func (s *Server) add(ctx context.Context, asked Request, key string, dryRun bool) (*corev1alpha1.FederatedCluster, error) {
	cluster := &corev1alpha1.FederatedCluster{}
	err := s.options.Client.Get(ctx, client.ObjectKey{Name: asked.Name}, cluster)
	if apierrors.IsNotFound(err) {
		cluster, err = s.create(ctx, asked, key, dryRun)
	}
	if apierrors.IsAlreadyExists(err) { // Perhaps by an earlier try of the same agent.
		err = s.options.Client.Get(ctx, client.ObjectKey{Name: asked.Name}, cluster)
	}
	if err != nil {
		return nil, err
	}
	if !holdsKey(cluster, key) {
		return nil, refusal(access.NameTaken(asked.Name).Error())
	}
	return cluster, nil
}

func holdsKey(cluster *corev1alpha1.FederatedCluster, key string) bool {
	return cluster.Annotations[access.AgentKeyAnnotation] == key && cluster.Spec.Connection == corev1alpha1.ConnectionAgent && cluster.DeletionTimestamp == nil
}

func (s *Server) create(ctx context.Context, asked Request, key string, dryRun bool) (*corev1alpha1.FederatedCluster, error) {
	cluster := &corev1alpha1.FederatedCluster{
		ObjectMeta: metav1.ObjectMeta{Name: asked.Name, Labels: asked.Labels, Annotations: map[string]string{access.AgentKeyAnnotation: key}},
		Spec:       corev1alpha1.FederatedClusterSpec{Connection: corev1alpha1.ConnectionAgent},
	}
	if err := validate(ctx, s.claimRequest(asked.Name, nil), asked.Cluster); err != nil {
		return nil, err
	}
	if dryRun {
		return cluster, s.options.Client.Create(ctx, cluster, client.DryRunAll)
	}
	return cluster, s.options.Client.Create(ctx, cluster)
}

func (s *Server) claimRequest(name string, existing *corev1alpha1.FederatedCluster) access.ClaimRequest {
	return access.NewClaimRequest(s.options.Client, s.options.HubID, s.options.Address, name, existing)
}

// validate only refuses early. The agent's word is not trusted: the hub later reads the claim through the tunnel.
func validate(ctx context.Context, request access.ClaimRequest, cluster access.Identity) error {
	err := request.Validate(ctx, cluster)
	if errors.As(err, new(*access.Refusal)) {
		return refusal(err.Error())
	}
	return err
}

// refusal tells an agent why its cluster cannot be the member that it asks for.
func refusal(message string) error {
	return statusError(http.StatusConflict, metav1.StatusReasonConflict, message)
}

func (s *Server) renew(ctx context.Context, name string, incarnation types.UID, asked Request) (Response, error) {
	if err := s.checkMembership(ctx, name, incarnation); err != nil {
		return Response{}, err
	}
	csr, err := parseCSR(asked.CSR)
	if err != nil {
		return Response{}, apierrors.NewBadRequest(err.Error())
	}
	return s.sign(csr, name, incarnation)
}

func (s *Server) serveTunnel(w http.ResponseWriter, r *http.Request, name string, incarnation types.UID) error {
	if err := s.checkMembership(r.Context(), name, incarnation); err != nil {
		return err
	}
	tunnels, ok := s.options.TunnelServer(name, incarnation)
	if !ok {
		return apierrors.NewServiceUnavailable("this hub is not ready for the member yet")
	}
	tunnels.ServeHTTP(w, r)
	return nil
}

func (s *Server) checkMembership(ctx context.Context, name string, incarnation types.UID) error {
	var cluster corev1alpha1.FederatedCluster
	if err := s.options.Client.Get(ctx, client.ObjectKey{Name: name}, &cluster); client.IgnoreNotFound(err) != nil {
		return err
	}
	current := health.Incarnation(&cluster)
	switch replaced := current != incarnation && current != cluster.UID; {
	case replaced && access.MayBeUndone(&cluster):
		// Gone would end the agent, which is the member's again if the join is undone.
		return apierrors.NewServiceUnavailable(fmt.Sprintf("member %s has been replaced, but the hub cannot use it yet, so that may be undone", name))
	case replaced:
		return statusError(http.StatusGone, ReasonReplaced, fmt.Sprintf("member %s has been replaced, and this agent no longer speaks for it", name))
	case current != incarnation || cluster.Spec.Connection != corev1alpha1.ConnectionAgent:
		return statusError(http.StatusGone, metav1.StatusReasonGone, fmt.Sprintf("member %s has been unjoined, or no longer uses an agent", name))
	}
	return nil
}

// sign takes nothing from the request but its key.
func (s *Server) sign(csr *x509.CertificateRequest, name string, incarnation types.UID) (Response, error) {
	certificate, err := s.options.Authority.SignClient(csr.PublicKey, agentUser(name, incarnation), nil, CertificateLife)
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
	// Without the signature, anyone who had seen a member's public key could ask in its name.
	if err := csr.CheckSignature(); err != nil {
		return nil, fmt.Errorf("csr: %w", err)
	}
	return csr, nil
}
