package v1alpha1

// Finalizers.
const (
	ClusterFinalizer = "cluster.kink.anza-labs.dev/finalizer"
	MachineFinalizer = "machine.kink.anza-labs.dev/finalizer"
)

// Conditions of clusters and machines. Only clusters have Joined.
const (
	ReadyCondition  = "Ready"
	JoinedCondition = "Joined"
	PausedCondition = "Paused"
)

// Reasons why Ready is false.
const (
	StartingReason            = "Starting"
	StoppedReason             = "Stopped"
	TemplateNotFoundReason    = "TemplateNotFound"
	PortInUseReason           = "PortInUse"
	NetworkConflictReason     = "NetworkConflict"
	NameConflictReason        = "NameConflict"
	ClusterNotFoundReason     = "ClusterNotFound"
	ClusterNotReadyReason     = "ClusterNotReady"
	DuplicateProviderIDReason = "DuplicateProviderID"
	AddressesExhaustedReason  = "AddressesExhausted"
	StartFailedReason         = "StartFailed"
	DeletingReason            = "Deleting"
)

// KinkClusterUIDAnnotation ties a FederatedCluster and its Secret to their sandbox.
const KinkClusterUIDAnnotation = "flotilla.sh/kink-cluster-uid"

// Annotations that tell a simulated pod how long to run, how to exit, and whether to turn ready.
const (
	RunForAnnotation   = "flotilla.sh/run-for"
	ExitCodeAnnotation = "flotilla.sh/exit-code"
	ReadyAnnotation    = "flotilla.sh/ready"
)

// Cluster API's marks that sandboxes honour or write.
const (
	ClusterNameLabel              = "cluster.x-k8s.io/cluster-name"
	ControlPlaneLabel             = "cluster.x-k8s.io/control-plane"
	PausedAnnotation              = "cluster.x-k8s.io/paused"
	ManagedByAnnotation           = "cluster.x-k8s.io/managed-by"
	ClonedFromNameAnnotation      = "cluster.x-k8s.io/cloned-from-name"
	ClonedFromGroupKindAnnotation = "cluster.x-k8s.io/cloned-from-groupkind"
	KubeconfigSecretType          = "cluster.x-k8s.io/secret"
	KubeconfigSecretKey           = "value"
)
