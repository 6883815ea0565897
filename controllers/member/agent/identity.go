package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/controllers/member/enroll"
)

// Keys of the agent's Secret, besides tls.key and tls.crt.
const (
	nameKey    = "member-name"
	hubKey     = "hub-ca.crt"
	tokenIDKey = "join-token-id"
)

// identity is who the agent is to one hub.
type identity struct {
	name string
	// tokenID is that of the join token it registered with.
	tokenID string
	// certificate is empty until the hub has answered.
	key, certificate []byte
}

// loadIdentity makes a new key, in memory, unless the stored one is for this hub and name.
func (a *agent) loadIdentity(ctx context.Context) error {
	secret, err := a.kube.CoreV1().Secrets(access.Namespace).Get(ctx, access.AgentName, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("read the agent's identity: %w", err)
	}
	if err == nil && bytes.Equal(secret.Data[hubKey], a.hubCA()) {
		data := secret.Data
		stored := identity{name: string(data[nameKey]), tokenID: string(data[tokenIDKey]), key: data[corev1.TLSPrivateKeyKey], certificate: data[corev1.TLSCertKey]}
		// An identity from before the replacement may have come with a backup of the old cluster, and must stop working.
		outdated := a.Replace && stored.tokenID != enroll.TokenID(a.Join.BearerToken)
		if cmp.Or(a.Name, stored.name) == stored.name && !outdated {
			a.identity = stored
			if _, err := keyutil.ParsePrivateKeyPEM(stored.key); err != nil {
				return fmt.Errorf("the key in Secret %s/%s is damaged: delete that Secret, and start the agent with the output of: flotilla kubeconfig --join --replace %s", access.Namespace, access.AgentName, stored.name)
			}
			return nil
		}
	}

	id, err := access.ClusterID(ctx, a.kube)
	if err != nil {
		return err
	}
	a.identity.name = cmp.Or(a.Name, fmt.Sprintf("cluster-%.8s", id))
	a.identity.key, err = keyutil.MakeEllipticPrivateKeyPEM()
	return err
}

// hubCA is the hub's CA in one encoding, however the file was saved.
func (a *agent) hubCA() []byte {
	certificates, _ := certutil.ParseCertsPEM(a.Join.CAData) // ReadJoinKubeconfig has checked it.
	encoded, _ := certutil.EncodeCertificates(certificates...)
	return encoded
}

func (a *agent) saveIdentity(ctx context.Context) error {
	if _, err := a.kube.CoreV1().Namespaces().Create(ctx, access.NewNamespace(), metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create namespace %s: %w", access.Namespace, err)
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: access.AgentName}, Data: map[string][]byte{
		nameKey: []byte(a.identity.name), hubKey: a.hubCA(), tokenIDKey: []byte(a.identity.tokenID),
		corev1.TLSPrivateKeyKey: a.identity.key, corev1.TLSCertKey: a.identity.certificate,
	}}
	secrets := a.kube.CoreV1().Secrets(access.Namespace)
	_, err := secrets.Update(ctx, secret, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("store the agent's identity: %w", err)
	}
	return nil
}

// register stores the key before the hub learns it, so that an agent killed
// halfway can ask again. It first asks in a dry run, so that a refusal leaves
// nothing in the cluster and spares an identity that it has with another hub.
func (a *agent) register(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*attemptTimeout)
	defer cancel()
	cluster, _, err := access.Identify(ctx, a.kube)
	if err != nil {
		return err
	}
	asked := enroll.Request{Name: a.identity.name, Labels: a.Labels, Cluster: cluster}
	if _, err := a.requestCertificate(ctx, address, enroll.RegisterPath+"?dryRun=All", nil, asked); err != nil {
		return a.registrationError(err)
	}
	a.identity.tokenID = enroll.TokenID(a.Join.BearerToken)
	if err := a.saveIdentity(ctx); err != nil {
		return err
	}
	certificate, err := a.requestCertificate(ctx, address, enroll.RegisterPath, nil, asked)
	if err != nil {
		return a.registrationError(err)
	}
	return a.saveCertificate(ctx, certificate)
}

func (a *agent) registrationError(err error) error {
	var status apierrors.APIStatus
	switch {
	case apierrors.IsUnauthorized(err):
		command := "flotilla kubeconfig --join"
		if a.Replace {
			command += " --replace " + a.Name
		}
		return permanentError{errors.New("the hub does not accept the join token, which has expired or been revoked. Get a new one on the hub with: " + command)}
	case errors.As(err, &status) && status.Status().Code < http.StatusInternalServerError && !apierrors.IsTooManyRequests(err):
		return permanentError{fmt.Errorf("the hub refuses the member: %w", err)}
	}
	return err
}

func (a *agent) renew(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	certificate, err := a.requestCertificate(ctx, address, enroll.RenewPath, &a.identity, enroll.Request{})
	if err != nil {
		return err
	}
	return a.saveCertificate(ctx, certificate)
}

// saveCertificate uses a certificate only once it is stored, so that a failure is tried again.
func (a *agent) saveCertificate(ctx context.Context, certificate []byte) error {
	previous := a.identity.certificate
	a.identity.certificate = certificate
	err := a.saveIdentity(ctx)
	if err != nil {
		a.identity.certificate = previous
	}
	return err
}
