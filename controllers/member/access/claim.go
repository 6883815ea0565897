// Package access says which hub a cluster belongs to, and manages what that hub
// keeps in it: a claim on the system namespace, and a service account.
//
// The join command, the agent and the hub all go through it, so they cannot
// disagree. Every step can be repeated, and none touches a cluster that
// another membership has claimed.
package access

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// Namespace is the system namespace, on the hub and in every member.
const Namespace = corev1alpha1.SystemNamespace

// ClusterIDAnnotation on a FederatedCluster ties its name to one cluster.
const ClusterIDAnnotation = "flotilla.sh/cluster-id"

const (
	uidAnnotation     = corev1alpha1.FederatedClusterUIDAnnotation
	hubIDAnnotation   = corev1alpha1.HubIDAnnotation
	hubAnnotation     = "flotilla.sh/hub-address"
	nameAnnotation    = "flotilla.sh/member-name"
	runAnnotation     = "flotilla.sh/hub-run"
	createdAnnotation = "flotilla.sh/created-by-hub"
)

// ErrTerminating means that an earlier membership is still being cleaned up.
var ErrTerminating = errors.New("namespace " + Namespace + " is still being deleted in the member; try again when it is gone")

// A Claim says whose member a cluster is. It is kept in annotations of the cluster's system namespace.
type Claim struct {
	HubID string `json:"hubID,omitempty"`
	// Hub is the hub's address when the claim was last written, for messages.
	Hub  string `json:"hub,omitempty"`
	Name string `json:"name,omitempty"`
	// UID is the FederatedCluster's. It is empty until the hub has made contact.
	UID types.UID `json:"uid,omitempty"`
	// Run tells a hub from a restored or copied one. It is that of the last to write to the cluster, if any has recorded one.
	Run string `json:"run,omitempty"`
}

// Identity is what a cluster says about itself.
type Identity struct {
	// ClusterID is the UID of its kube-system namespace.
	ClusterID string `json:"clusterID,omitempty"`
	Claim     Claim  `json:"claim,omitzero"`
	// Version is its API server's. It is read only from a cluster that nobody has claimed.
	Version string `json:"version,omitempty"`
}

// A ClaimRequest asks for a cluster to be a member of a hub, under a name.
type ClaimRequest struct {
	Claim
	// ClusterID is the cluster that the name already stands for, if any.
	ClusterID string
	// Joined means that the cluster has been this member before, so it stays one whatever its version.
	Joined bool
	// Member returns the UID of the hub's member of that name, and the cluster that it stands for. Both are empty if there is none.
	Member func(ctx context.Context, name string) (uid types.UID, clusterID string, err error)
	// Found and Written, if set, are given the claim that has passed Validate, and the one that Acquire has put in its place.
	Found, Written func(Claim)
	// NextRun, if set, returns the run that the claim should name. Otherwise a membership's claim keeps its run.
	NextRun func(held Claim) (string, error)
}

// NewClaimRequest is a hub's request for a cluster to be the member of that name.
// existing is that member's FederatedCluster, if it has one.
func NewClaimRequest(hub client.Reader, hubID, address, name string, existing *corev1alpha1.FederatedCluster) ClaimRequest {
	request := ClaimRequest{
		Claim: Claim{HubID: hubID, Hub: address, Name: name},
		Member: func(ctx context.Context, name string) (types.UID, string, error) {
			var cluster corev1alpha1.FederatedCluster
			err := hub.Get(ctx, client.ObjectKey{Name: name}, &cluster)
			return cluster.UID, cluster.Annotations[ClusterIDAnnotation], client.IgnoreNotFound(err)
		},
	}
	if existing != nil {
		request.UID, request.ClusterID = existing.UID, existing.Annotations[ClusterIDAnnotation]
		request.Joined = existing.Status.JoinPerformed
	}
	return request
}

// A Refusal is why a cluster cannot be this member, with the way out.
type Refusal struct {
	// OtherCluster is set when the name belongs to another cluster.
	OtherCluster bool
	message      string
}

func (r *Refusal) Error() string { return r.message }

// NameTaken refuses a cluster the name of another.
func NameTaken(name string) error {
	return &Refusal{OtherCluster: true, message: fmt.Sprintf(
		"the name %s is taken: that member is another cluster. Choose another name or, to put this cluster in its place, %s", name, wayToReplace(name))}
}

// Swapped refuses a cluster that answers at a member's address, in place of the member's own.
func Swapped(name string) error {
	return &Refusal{OtherCluster: true, message: "another cluster answers at its address, and gets nothing. To make that cluster the member, " + wayToReplace(name)}
}

// IsOtherCluster reports whether err is a refusal because the name belongs to another cluster.
func IsOtherCluster(err error) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return ok && refusal.OtherCluster
}

func wayToReplace(name string) string {
	return fmt.Sprintf(`use "flotilla join %s --replace", or give its agent the output of "flotilla kubeconfig --join --replace %[1]s"`, name)
}

// Validate returns a *Refusal unless the cluster may become, or stay, the requested member.
func (r ClaimRequest) Validate(ctx context.Context, cluster Identity) error {
	held := cluster.Claim
	switch {
	case cluster.ClusterID == r.HubID:
		return &Refusal{message: "this cluster is the hub itself. Use the kubeconfig or context of the cluster that should join"}
	case r.ClusterID != "" && cluster.ClusterID != r.ClusterID:
		return NameTaken(r.Name)
	case held.isEmpty() && !r.Joined:
		return checkVersion(cluster.Version)
	case held.isEmpty(), r.matches(held):
		return nil
	case held.HubID != r.HubID:
		return &Refusal{message: fmt.Sprintf(
			"this cluster already belongs to %s. Unjoin it there or, if that hub is gone, run against the cluster: kubectl annotate namespace %s %s- %s-",
			held.describe(), Namespace, uidAnnotation, hubIDAnnotation)}
	case held.Name == r.Name:
		return nil
	}
	uid, clusterID, err := r.Member(ctx, held.Name)
	if err != nil {
		return fmt.Errorf("look up member %s: %w", held.Name, err)
	}
	if uid == "" || (held.UID != "" && held.UID != uid) || (clusterID != "" && clusterID != cluster.ClusterID) {
		return nil // Left behind by a forced unjoin, a replacement, or a join that was killed.
	}
	return &Refusal{message: fmt.Sprintf("this cluster has already joined as %s. Use that name, or first run: flotilla unjoin %[1]s", held.Name)}
}

func (c Claim) isEmpty() bool { return c.HubID == "" && c.UID == "" }

// matches reports whether held is this membership's claim.
func (c Claim) matches(held Claim) bool {
	if c.UID != "" && held.UID != "" {
		return c.UID == held.UID
	}
	return held.HubID == c.HubID && held.Name == c.Name
}

func (c Claim) describe() string {
	if c.HubID == "" {
		return fmt.Sprintf("another control plane, as the FederatedCluster with UID %s", c.UID)
	}
	return fmt.Sprintf("the hub at %s (ID %s), as member %s", c.Hub, c.HubID, c.Name)
}

// ClaimOn reads the claim on a system namespace, which may be nil.
func ClaimOn(namespace *corev1.Namespace) Claim {
	if namespace == nil {
		return Claim{}
	}
	a := namespace.Annotations
	return Claim{HubID: a[hubIDAnnotation], Hub: a[hubAnnotation], Name: a[nameAnnotation], UID: types.UID(a[uidAnnotation]), Run: a[runAnnotation]}
}

func (c Claim) writeOn(namespace *corev1.Namespace) {
	for key, value := range map[string]string{hubIDAnnotation: c.HubID, hubAnnotation: c.Hub, nameAnnotation: c.Name, uidAnnotation: string(c.UID), runAnnotation: c.Run} {
		if value == "" {
			delete(namespace.Annotations, key)
		} else {
			metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, key, value)
		}
	}
}

// NewNamespace returns the system namespace, marked as ours to delete.
func NewNamespace() *corev1.Namespace {
	return &corev1.Namespace{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"},
		ObjectMeta: metav1.ObjectMeta{Name: Namespace, Annotations: map[string]string{createdAnnotation: "true"}},
	}
}

// ClusterID returns what tells a cluster, or a hub, from every other.
func ClusterID(ctx context.Context, kube kubernetes.Interface) (string, error) {
	system, err := kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return string(system.UID), nil
}

// Identify reads a cluster's identity and its system namespace, which may be nil. It changes nothing.
func Identify(ctx context.Context, kube kubernetes.Interface) (Identity, *corev1.Namespace, error) {
	id, err := ClusterID(ctx, kube)
	if err != nil {
		return Identity{}, nil, err
	}
	namespace, err := systemNamespace(ctx, kube)
	identity := Identity{ClusterID: id, Claim: ClaimOn(namespace)}
	if err != nil || !identity.Claim.isEmpty() {
		return identity, namespace, err
	}
	server, err := kube.Discovery().ServerVersionWithContext(ctx)
	if err != nil {
		return Identity{}, nil, fmt.Errorf("read its version: %w", err)
	}
	identity.Version = server.GitVersion
	return identity, namespace, nil
}

// systemNamespace returns nil if there is none.
func systemNamespace(ctx context.Context, kube kubernetes.Interface) (*corev1.Namespace, error) {
	namespace, err := kube.CoreV1().Namespaces().Get(ctx, Namespace, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return namespace, err
}

// Acquire validates the request and records its claim in the cluster, whose ID it
// returns. It writes nothing if the claim is there already.
func (r ClaimRequest) Acquire(ctx context.Context, kube kubernetes.Interface) (clusterID string, err error) {
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err = retry.OnError(retry.DefaultRetry, raced, func() error {
		identity, namespace, err := Identify(ctx, kube)
		if err != nil {
			return err
		}
		if err := r.Validate(ctx, identity); err != nil {
			return err
		}
		clusterID = identity.ClusterID
		held := identity.Claim
		if r.Found != nil {
			r.Found(held)
		}
		if r.Run = ""; held.UID == r.UID {
			r.Run = held.Run
		}
		if r.NextRun != nil {
			if r.Run, err = r.NextRun(held); err != nil {
				return err
			}
		}
		switch {
		case held.HubID == r.HubID && held.Name == r.Name && held.UID == r.UID && held.Run == r.Run:
			return nil
		case namespace == nil:
			namespace = NewNamespace()
			r.writeOn(namespace)
			_, err = kube.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
		case namespace.DeletionTimestamp != nil:
			err = ErrTerminating
		default:
			r.writeOn(namespace)
			_, err = kube.CoreV1().Namespaces().Update(ctx, namespace, metav1.UpdateOptions{})
		}
		if err == nil && r.Written != nil {
			r.Written(r.Claim)
		}
		return err
	})
	return clusterID, err
}
