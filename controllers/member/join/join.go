// Package join carries out the join and unjoin commands, on the user's side.
//
// The user's own credentials, exec plugins included, are used here and never
// reach the hub. A join that fails is undone. One that is killed, like an
// unjoin that is killed, completes when it is run again.
package join

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/controllers/member/enroll"
)

const (
	// requestTimeout bounds one request to the cluster; undoTimeout, the whole of cleaning up.
	requestTimeout = 20 * time.Second
	undoTimeout    = 30 * time.Second
	pollInterval   = 50 * time.Millisecond
	// failureThreshold is how long the hub must report a failure before it is believed.
	failureThreshold = 2 * time.Second
)

// Client reaches the hub that a member joins or leaves.
type Client struct {
	client.WithWatch
	Address string
}

// A Request names a cluster that the hub can dial.
type Request struct {
	Name   string
	Labels map[string]string
	// Cluster is an administrator's config, with certificates loaded from their files.
	Cluster *rest.Config
	// Replace puts the cluster in the place of the one that the member has.
	Replace bool
}

// Result is the outcome of a join.
type Result struct {
	Cluster *corev1alpha1.FederatedCluster
	// Updated means that it was a member already.
	Updated bool
	// Replaced is the member as it was, if it stood for another cluster.
	Replaced *corev1alpha1.FederatedCluster
}

type attempt struct {
	Request
	hub   Client
	kube  kubernetes.Interface
	claim access.ClaimRequest
	// identity is the cluster's, as it was found.
	identity access.Identity
	// replacing is false for a Replace that finds it done, and then only updates the member.
	replacing bool
	// before is the member as it was found, and nil if it is new. The rest is what has been written.
	before, after *corev1alpha1.FederatedCluster
	secret        *corev1.Secret
}

// Join returns once the hub itself finds the member Ready.
func Join(ctx context.Context, hub Client, request Request) (Result, error) {
	if err := errors.Join(member.ValidateName(request.Name), member.ValidateLabels(request.Labels)); err != nil {
		return Result{}, err
	}
	a := &attempt{Request: request, hub: hub}
	if err := a.check(ctx); err != nil {
		return Result{}, err
	}
	if err := a.run(ctx); err != nil {
		undoing, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
		defer cancel()
		if failed := a.undo(undoing); failed != nil {
			return Result{}, fmt.Errorf("%w\nUndoing the join failed too: %w. Run the same command again to complete it", err, failed)
		}
		return Result{}, fmt.Errorf("%w\nThe join was undone", err)
	}
	result := Result{Cluster: a.after, Updated: a.before != nil}
	if a.replacing && a.before.Annotations[access.ClusterIDAnnotation] != a.identity.ClusterID {
		result.Replaced = a.before
	}
	if err := a.tidy(ctx); err != nil {
		return result, fmt.Errorf("member %s has joined, but what it used before was not tidied: %w. Run the same command again", a.Name, err)
	}
	return result, nil
}

// tidy removes the member's earlier ways in, which an undo would have needed.
func (a *attempt) tidy(ctx context.Context) error {
	if err := a.adoptSecret(ctx); err != nil || !a.Replace {
		return err
	}
	return errors.Join(access.RetireSandbox(ctx, a.hub, a.Name), access.RemoveAgent(ctx, a.kube))
}

// check refuses a join that cannot work, before anything is written.
func (a *attempt) check(ctx context.Context) (err error) {
	if strings.HasPrefix(a.Cluster.Host, "http://") && !enroll.IsLoopback(a.Cluster.Host) {
		return fmt.Errorf("the cluster at %s does not use TLS, so the hub's token would cross the network in the clear. Use its https address", a.Cluster.Host)
	}
	var system corev1.Namespace
	if err := a.hub.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &system); err != nil {
		return err
	}
	if a.before, err = find(ctx, a.hub, a.Name); err != nil {
		return err
	}
	if a.before == nil && a.Replace {
		hint, _ := nearestMember(ctx, a.hub, a.Name) // The refusal stands without it.
		return fmt.Errorf("there is no member %q to replace.%s\nTo add the cluster as a new member, leave out --replace.", a.Name, hint)
	}
	if a.before != nil && a.before.DeletionTimestamp != nil {
		return fmt.Errorf("member %s is still leaving. Finish that first with: flotilla unjoin %[1]s", a.Name)
	}

	a.Cluster = rest.CopyConfig(a.Cluster)
	a.Cluster.Timeout = requestTimeout
	if a.kube, err = kubernetes.NewForConfig(a.Cluster); err != nil {
		return fmt.Errorf("the cluster's kubeconfig cannot be used: %w", err)
	}
	if err := access.CheckAdministrator(ctx, a.kube, a.Cluster.Host); err != nil {
		return err
	}
	identity, _, err := access.Identify(ctx, a.kube)
	if err != nil {
		return fmt.Errorf("identify the cluster at %s: %w", a.Cluster.Host, err)
	}
	a.claim = access.NewClaimRequest(a.hub, string(system.UID), a.hub.Address, a.Name, a.before)
	switch {
	case a.before == nil:
	case a.Replace:
		a.replacing = a.claim.ClusterID != identity.ClusterID || a.before.Spec.Connection == corev1alpha1.ConnectionAgent
		a.claim = a.claim.ForReplacement()
	case health.IsSandbox(a.before):
		return fmt.Errorf("the name %s is taken by a sandbox. Choose another name or, to put this cluster in its place, add --replace", a.Name)
	case a.before.Spec.Connection == corev1alpha1.ConnectionAgent:
		return fmt.Errorf("the name %s is taken by a member that has an agent. To have the hub dial this cluster in its place, add --replace", a.Name)
	case a.claim.ClusterID == "" && identity.Claim.UID != a.before.UID && a.before.Spec.APIEndpoint != a.Cluster.Host:
		// The hub has not yet learned which cluster the name stands for, and nothing says that it is this one.
		return access.NameTaken(a.Name)
	}
	if err := a.claim.Validate(ctx, identity); err != nil {
		return err
	}
	a.identity, a.claim.ClusterID = identity, identity.ClusterID
	if a.before != nil {
		return nil
	}
	return a.hub.Create(ctx, a.newMember("unwritten"), client.DryRunAll)
}

func find(ctx context.Context, hub client.Reader, name string) (*corev1alpha1.FederatedCluster, error) {
	cluster := &corev1alpha1.FederatedCluster{}
	if err := hub.Get(ctx, client.ObjectKey{Name: name}, cluster); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return cluster, nil
}

func (a *attempt) run(ctx context.Context) error {
	// After an unjoin, the cluster takes some seconds to remove our namespace.
	var err error
	_ = wait.PollUntilContextCancel(ctx, 10*pollInterval, true, func(context.Context) (bool, error) {
		_, err = a.claim.Acquire(ctx, a.kube)
		return !errors.Is(err, access.ErrTerminating), nil
	}) // Giving up leaves err set.
	if err != nil {
		return err
	}
	if a.replacesOwnAgent() {
		if err := access.KeepAccount(ctx, a.kube, a.claim.HubID); err != nil {
			return err
		}
	}
	token, err := access.Grant(ctx, a.Cluster, a.claim.HubID)
	if err != nil {
		return err
	}
	if err := a.createSecret(ctx, token); err != nil {
		return err
	}

	if a.before == nil {
		cluster := a.newMember(a.secret.Name)
		if err = a.hub.Create(ctx, cluster); err == nil {
			a.after = cluster
		} else if apierrors.IsAlreadyExists(err) {
			err = access.NameTaken(a.Name)
		}
	} else {
		err = a.update(ctx)
	}
	if err != nil {
		return err
	}
	return a.waitUntilReady(ctx)
}

// replacesOwnAgent reports whether the cluster is the member already, through an agent that an undo would need.
func (a *attempt) replacesOwnAgent() bool {
	return a.replacing && a.before.Spec.Connection == corev1alpha1.ConnectionAgent && a.before.Annotations[access.ClusterIDAnnotation] == a.identity.ClusterID
}

// update switches an existing member over in one write, unless somebody else has replaced it meanwhile.
func (a *attempt) update(ctx context.Context) (err error) {
	overtaken := false
	a.after, err = edit(ctx, a.hub, a.before, func(cluster *corev1alpha1.FederatedCluster) {
		if overtaken = health.Incarnation(cluster) != health.Incarnation(a.before); overtaken {
			return
		}
		if a.replacing {
			access.Replace(cluster, a.identity)
		}
		a.configure(cluster, a.secret.Name)
	})
	if overtaken {
		return fmt.Errorf("member %s was replaced while this join ran", a.Name)
	}
	return err
}

func (a *attempt) newMember(secret string) *corev1alpha1.FederatedCluster {
	cluster := &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{
		Name: a.Name, Finalizers: []string{corev1alpha1.FederatedClusterFinalizer, corev1alpha1.CascadingDeleteFinalizer},
	}}
	a.configure(cluster, secret)
	return cluster
}

// configure writes the request into a FederatedCluster. It keeps the member's taints and other labels.
func (a *attempt) configure(cluster *corev1alpha1.FederatedCluster, secret string) {
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, access.ClusterIDAnnotation, a.claim.ClusterID)
	cluster.Labels = labels.Merge(cluster.Labels, a.Labels)
	cluster.Spec = corev1alpha1.FederatedClusterSpec{
		APIEndpoint: a.Cluster.Host, Insecure: a.Cluster.Insecure, UseServiceAccountToken: true,
		SecretRef: corev1alpha1.LocalSecretReference{Name: secret}, Taints: cluster.Spec.Taints, Pause: cluster.Spec.Pause,
	}
}

// edit updates the latest version of a member, unless another has taken its name. It returns nil with any error.
func edit(ctx context.Context, hub Client, of *corev1alpha1.FederatedCluster, change func(*corev1alpha1.FederatedCluster)) (edited *corev1alpha1.FederatedCluster, err error) {
	err = retry.RetryOnConflict(wait.Backoff{Steps: 20, Duration: pollInterval, Jitter: 1}, func() error {
		cluster, err := find(ctx, hub, of.Name)
		if err != nil {
			return err
		}
		if cluster == nil || cluster.UID != of.UID {
			return apierrors.NewNotFound(corev1alpha1.Resource("federatedclusters"), of.Name)
		}
		change(cluster)
		if err = hub.Update(ctx, cluster); err == nil {
			edited = cluster
		}
		return err
	})
	return edited, err
}

// waitUntilReady waits until the hub finds the member Ready. The hub may not reach what this machine can.
func (a *attempt) waitUntilReady(ctx context.Context) error {
	wanted, failingSince := a.after.Generation, time.Time{}
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		cluster := &corev1alpha1.FederatedCluster{}
		if err := a.hub.Get(ctx, client.ObjectKey{Name: a.Name}, cluster); err != nil || cluster.Status.ObservedGeneration < wanted {
			return false, err
		}
		problem := access.FailingCondition(cluster)
		switch {
		case health.Incarnation(cluster) != health.Incarnation(a.after):
			return false, fmt.Errorf("member %s was replaced while this join ran", a.Name)
		case problem == nil:
			a.after = cluster
			return true, nil
		case problem.Reason == corev1alpha1.ClusterUnjoinableReason:
			return false, errors.New(problem.Message)
		case failingSince.IsZero():
			failingSince = time.Now()
		case time.Since(failingSince) > failureThreshold:
			return false, fmt.Errorf("this machine reaches the cluster at %s, but the hub cannot use it: %s\n"+
				"Give an address that works from the hub or, if it cannot dial the cluster, use flotilla agent", a.Cluster.Host, problem.Message)
		}
		return false, nil
	})
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return errors.New("the hub has not found the member ready in time. Allow more with --timeout")
	}
	return err
}

func (a *attempt) undo(ctx context.Context) error {
	var errs []error
	switch {
	case a.before == nil && a.after != nil:
		errs = append(errs, remove(ctx, a.hub, a.after))
	case a.before != nil && a.secret != nil:
		_, err := edit(ctx, a.hub, a.before, func(cluster *corev1alpha1.FederatedCluster) {
			// Only the Secret tells whether the write arrived, and has not been written over.
			if cluster.Spec.SecretRef.Name != a.secret.Name {
				return
			}
			cluster.Spec, cluster.Labels = a.before.Spec, a.before.Labels
			if a.replacing {
				access.UndoReplace(cluster, a.before)
			}
		})
		if client.IgnoreNotFound(err) != nil {
			return err // The member may still need the Secret.
		}
	}
	if a.secret != nil {
		errs = append(errs, client.IgnoreNotFound(a.hub.Delete(ctx, a.secret)))
	}
	// A cluster that held the member's claim already, as its own sandbox does, is left with it.
	if a.before == nil || (a.replacing && a.identity.Claim.UID != a.before.UID) {
		errs = append(errs, a.release(ctx))
	}
	return errors.Join(errs...)
}

func (a *attempt) release(ctx context.Context) error {
	// A second join of the same cluster, under the same name, may have won.
	current, err := find(ctx, a.hub, a.Name)
	if err != nil || (current != nil && current.Annotations[access.ClusterIDAnnotation] == a.claim.ClusterID) {
		return err
	}
	plan, err := access.PlanRelease(ctx, a.Cluster, a.claim.Claim)
	if err != nil || plan == nil {
		return err
	}
	return plan.Run(ctx)
}
