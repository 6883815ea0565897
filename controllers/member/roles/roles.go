// Package roles says what Kubernetes' view, edit and admin roles may do with our kinds.
//
// view gets nothing that can hold a Secret's data, and nobody gets the member
// proxy, writes to FederatedObjects, or a way to add a member.
package roles

import (
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/component-helpers/auth/rbac/reconciliation"
)

const (
	core           = "core.kubeadmiral.io"
	fleet          = "fleet.flotilla.sh"
	networking     = "networking.karmada.io"
	multicluster   = "multicluster.x-k8s.io"
	scheduling     = "scheduling.kcp.io"
	infrastructure = "infrastructure.cluster.x-k8s.io"
)

func read(group string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: []string{"get", "list", "watch"}, APIGroups: []string{group}, Resources: resources}
}

func write(group string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: []string{"create", "update", "patch", "delete", "deletecollection"}, APIGroups: []string{group}, Resources: resources}
}

// aggregated maps each stock role to what it gains. Kubernetes folds view into edit, and edit into admin.
func aggregated() map[string][]rbacv1.PolicyRule {
	return map[string][]rbacv1.PolicyRule{
		"view": {
			read(core, "propagationpolicies", "collectedstatuses"),
			// Not the revisions and their templates, which hold Secrets and override rules.
			read(fleet, "fleetrollouts"),
			read(networking, "multiclusterservices", "multiclusteringresses"),
			read(multicluster, "serviceexports", "serviceimports"),
			read(infrastructure, "kinkclusters", "kinkclustertemplates", "kinkmachines", "kinkmachinetemplates"),
			// These are cluster-scoped, so they take a ClusterRoleBinding.
			read(core, "federatedclusters", "federatedtypeconfigs", "schedulingprofiles", "clusterpropagationpolicies", "clustercollectedstatuses"),
			read(fleet, "removals"),
			read(scheduling, "locations", "placements"),
		},
		"edit": {
			// A template holds a Secret's data, an override can set it, and a version is a hash of it.
			read(core, "federatedobjects", "overridepolicies", "propagatedversions"),
			read(fleet, "owedjobs"),
			// Admission confines this to retrying and skipping a run, and to a rollout's spec.
			{Verbs: []string{"update", "patch"}, APIGroups: []string{fleet}, Resources: []string{"owedjobs", "fleetrollouts"}},
			write(core, "propagationpolicies", "overridepolicies"),
			write(networking, "multiclusterservices", "multiclusteringresses"),
			write(multicluster, "serviceexports", "serviceimports"),
		},
	}
}

// Install brings the hub's roles up to date. Like Kubernetes' own, one
// annotated rbac.authorization.kubernetes.io/autoupdate=false is left alone.
func Install(hub kubernetes.Interface) error {
	for stock, rules := range aggregated() {
		role := &rbacv1.ClusterRole{Rules: rules, ObjectMeta: metav1.ObjectMeta{Name: "flotilla:aggregate-to-" + stock, Labels: map[string]string{
			"rbac.authorization.k8s.io/aggregate-to-" + stock: "true",
			"kubernetes.io/bootstrapping":                     "rbac-defaults",
		}}}
		reconcile := reconciliation.ReconcileRoleOptions{
			Role: reconciliation.ClusterRoleRuleOwner{ClusterRole: role}, Client: reconciliation.ClusterRoleModifier{Client: hub.RbacV1().ClusterRoles()},
			Confirm: true, RemoveExtraPermissions: true,
		}
		// A standby hub may be doing the same.
		if _, err := reconcile.Run(); err != nil && !apierrors.IsConflict(err) {
			return fmt.Errorf("install ClusterRole %s: %w", role.Name, err)
		}
	}
	return nil
}
