package v1alpha1

// SystemNamespace holds members' credentials on the hub, and the hub's identity in each member.
const SystemNamespace = "kube-admiral-system"

// Labels that bind an object on the hub to policies, or choose how an autoscaler travels.
const (
	PropagationPolicyNameLabel        = "kubeadmiral.io/propagation-policy-name"
	ClusterPropagationPolicyNameLabel = "kubeadmiral.io/cluster-propagation-policy-name"
	OverridePolicyNameLabel           = "kubeadmiral.io/override-policy-name"
	ClusterOverridePolicyNameLabel    = "kubeadmiral.io/cluster-override-policy-name"
	HPAModeLabel                      = "kubeadmiral.io/hpa-mode"
)

// Annotations with which an object on the hub steers its own delivery.
const (
	NoFederatedResourceAnnotation = "kubeadmiral.io/no-federated-resource"
	NoAutoPropagationAnnotation   = "kubeadmiral.io/no-auto-propagation"
	RetainReplicasAnnotation      = "kubeadmiral.io/retain-replicas"
	OrphanAnnotation              = "kubeadmiral.io/orphan"
	ConflictResolutionAnnotation  = "kubeadmiral.io/conflict-resolution"
	ClustersToAdoptAnnotation     = "kubeadmiral.io/clusters-to-adopt"
	DryRunAnnotation              = "kubeadmiral.io/dry-run"
	FollowersAnnotation           = "kubeadmiral.io/followers"
	DisableFollowingAnnotation    = "kubeadmiral.io/disable-following"
	FollowsObjectAnnotation       = "kubeadmiral.io/follows-object"
	WithdrawAnnotation            = "flotilla.sh/withdraw"
	RetainFieldsAnnotation        = "flotilla.sh/retain-fields"
	MovableAnnotation             = "flotilla.sh/movable"
)

// Values of the orphan and conflict-resolution annotations, and of the hpa-mode label.
const (
	OrphanAll               = "all"
	OrphanAdopted           = "adopted"
	ConflictResolutionAdopt = "adopt"
	HPAModeDistributed      = "distributed"
	HPAModeCentralized      = "centralized"
)

// Annotations with which an object on the hub steers its own scheduling.
const (
	NoSchedulingAnnotation           = "kubeadmiral.io/no-scheduling"
	SchedulingModeAnnotation         = "kubeadmiral.io/scheduling-mode"
	StickyClusterAnnotation          = "kubeadmiral.io/sticky-cluster"
	PlacementsAnnotation             = "kubeadmiral.io/placements"
	TolerationsAnnotation            = "kubeadmiral.io/tolerations"
	ClusterSelectorAnnotation        = "kubeadmiral.io/clusterSelector"
	AffinityAnnotation               = "kubeadmiral.io/affinity"
	MaxClustersAnnotation            = "kubeadmiral.io/maxClusters"
	MigrationConfigurationAnnotation = "kubeadmiral.io/migration-configuration"
	RebalanceAnnotation              = "flotilla.sh/rebalance"
)

// Annotations in which the hub reports on a source or its FederatedObject.
const (
	SchedulingAnnotation                    = "kubeadmiral.io/scheduling"
	AppliedMigrationConfigurationAnnotation = "kubeadmiral.io/applied-migration-configuration"
	AutoMigrationInfoAnnotation             = "kubeadmiral.io/auto-migration-info"
	LatestReplicasetDigestsAnnotation       = "kubeadmiral.io/latest-replicaset-digests"
	PendingControllersAnnotation            = "kubeadmiral.io/pending-controllers"
	AwaitsRebalanceAnnotation               = "flotilla.sh/awaits-rebalance"
	HPANotWorkReasonAnnotation              = "kubeadmiral.io/fed-hpa-not-work-reason"
)

// Annotations on a FederatedObject that win over the user's of the same name.
const (
	InternalOrphanAnnotation             = "internal.kubeadmiral.io/orphan"
	InternalConflictResolutionAnnotation = "internal.kubeadmiral.io/conflict-resolution"
	InternalClustersToAdoptAnnotation    = "internal.kubeadmiral.io/clusters-to-adopt"
)

// Marks on copies in members.
const (
	ManagedLabel                       = "kubeadmiral.io/managed"
	AdoptedAnnotation                  = "kubeadmiral.io/adopted"
	SourceGenerationAnnotation         = "kubeadmiral.io/source-generation"
	PropagatedLabelKeysAnnotation      = "kubeadmiral.io/propagated-label-keys"
	PropagatedAnnotationKeysAnnotation = "kubeadmiral.io/propagated-annotation-keys"
	SentFieldsAnnotation               = "flotilla.sh/sent-fields"
	HubIDAnnotation                    = "flotilla.sh/hub-id"
	SourceUIDAnnotation                = "flotilla.sh/source-uid"
)

// Marks on members, their nodes and system namespace, and on type configs.
const (
	CascadingDeleteAnnotation     = "kubeadmiral.io/cascading-delete"
	FederatedClusterUIDAnnotation = "kubeadmiral.io/federated-cluster-uid"
	SimulatedLabel                = "flotilla.sh/simulated"
	ScaleTargetRefPathAnnotation  = "kubeadmiral.io/scale-target-ref-path"
)

// Finalizers.
const (
	FederatedClusterFinalizer        = "kubeadmiral.io/federated-cluster-controller"
	CascadingDeleteFinalizer         = "kubeadmiral.io/cascading-delete"
	FederateFinalizer                = "kubeadmiral.io/federate-controller"
	SyncFinalizer                    = "kubeadmiral.io/sync-controller"
	RetainTerminatingObjectFinalizer = "kubeadmiral.io/retain-terminating-object"
)

// Controller names in a type config's stages and a FederatedObject's placements and overrides.
const (
	SchedulerController           = "kubeadmiral.io/global-scheduler"
	OverridePolicyController      = "kubeadmiral.io/overridepolicy-controller"
	NamespaceController           = "kubeadmiral.io/nsautoprop-controller"
	FollowerController            = "kubeadmiral.io/follower-controller"
	HPAController                 = "kubeadmiral.io/federatedhpa-controller"
	PlacementController           = "flotilla.sh/placement"
	MultiClusterServiceController = "flotilla.sh/multiclusterservice"
)

// What the hub makes in a member that sets useServiceAccount.
const (
	MemberServiceAccountName = "kubeadmiral-member"
	MemberClusterRoleName    = "kubeadmiral-controller-manager:kubeadmiral-member"
)
