package enroll

import (
	"context"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
)

// replace gives the member that a token names to the cluster of the agent with that key.
// That changes the member's incarnation, which is what uses the token up.
func (s *Server) replace(ctx context.Context, of Replacement, asked Request, key string, dryRun bool) (*corev1alpha1.FederatedCluster, error) {
	switch {
	case asked.Name != of.Member:
		return nil, statusError(http.StatusForbidden, metav1.StatusReasonForbidden, OtherNameError(of.Member, asked.Name).Error())
	case asked.Cluster.ClusterID == "":
		return nil, apierrors.NewBadRequest("a replacement needs the cluster's ID")
	}
	cluster, err := s.storeReplacement(ctx, of, asked, key, dryRun)
	if err != nil || dryRun {
		return cluster, err
	}
	// After a failure here the agent asks again, with the key that the member now has.
	if err = access.DeleteSecrets(ctx, s.options.Client, of.Member, ""); err == nil {
		err = access.RetireSandbox(ctx, s.options.Client, of.Member)
	}
	if err != nil {
		return nil, apierrors.NewInternalError(err)
	}
	return cluster, nil
}

func (s *Server) storeReplacement(ctx context.Context, of Replacement, asked Request, key string, dryRun bool) (*corev1alpha1.FederatedCluster, error) {
	cluster := &corev1alpha1.FederatedCluster{}
	switch err := s.options.Client.Get(ctx, client.ObjectKey{Name: of.Member}, cluster); {
	case client.IgnoreNotFound(err) != nil:
		return nil, err
	case err != nil || cluster.DeletionTimestamp != nil:
		return nil, refusal(fmt.Sprintf("member %s, which this join kubeconfig replaces, has been unjoined. To join as a new member, get another on the hub with: flotilla kubeconfig --join", of.Member))
	case health.Incarnation(cluster) == of.Incarnation:
	case holdsKey(cluster, key):
		return cluster, nil
	default:
		return nil, refusal(fmt.Sprintf("member %s has had another cluster or agent since this join kubeconfig was made, and each replaces it only once. "+
			"Get another on the hub with: flotilla kubeconfig --join --replace %[1]s", of.Member))
	}
	if err := validate(ctx, s.claimRequest(of.Member, cluster).ForReplacement(), asked.Cluster); err != nil {
		return nil, err
	}
	access.Replace(cluster, asked.Cluster)
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, access.AgentKeyAnnotation, key)
	cluster.Spec = corev1alpha1.FederatedClusterSpec{Connection: corev1alpha1.ConnectionAgent, Taints: cluster.Spec.Taints, Pause: cluster.Spec.Pause}
	var options []client.UpdateOption
	if dryRun {
		options = append(options, client.DryRunAll)
	}
	err := s.options.Client.Update(ctx, cluster, options...)
	if apierrors.IsConflict(err) {
		// The agent would take a Conflict for a refusal, and give up.
		err = apierrors.NewServiceUnavailable(err.Error())
	}
	return cluster, err
}

// OtherNameError refuses an agent that has a join kubeconfig for one member, and the name of another.
func OtherNameError(replaced, asked string) error {
	return fmt.Errorf("this join kubeconfig replaces member %s, and cannot be used for %s. Leave out --name, or get another on the hub with: flotilla kubeconfig --join", replaced, asked)
}
