package server

import (
	"io"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/initializer"
	mutatingpolicy "k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	webhookinitializer "k8s.io/apiserver/pkg/admission/plugin/webhook/initializer"
	quota "k8s.io/apiserver/pkg/quota/v1"
	genericserver "k8s.io/apiserver/pkg/server"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/dynamic"
	controlplaneadmission "k8s.io/kubernetes/pkg/controlplane/apiserver/admission"
	"k8s.io/kubernetes/pkg/kubeapiserver/admission/exclusion"
	kubeoptions "k8s.io/kubernetes/pkg/kubeapiserver/options"
	quotainstall "k8s.io/kubernetes/pkg/quota/v1/install"
)

// memberAdmission are the default plugins that a hub leaves to its members.
var memberAdmission = []string{
	// They would fill in, or refuse, from the hub's objects what each member has its own of.
	"ServiceAccount", "Priority", "RuntimeClass", "LimitRanger", "ResourceQuota",
	"DefaultStorageClass", "DefaultIngressClass", "DefaultTolerationSeconds", "PersistentVolumeClaimResize",
	// They add finalizers that no controller on the hub would remove.
	"StorageObjectInUseProtection", "PodGroupProtection",
	// They are about nodes.
	"TaintNodesByCondition", "PodTopologyLabels", "NodeDeclaredFeatureValidator", "PodResizeValidator",
}

const ownAdmission = "Flotilla"

// admissionPlugins names the plugins of a role, in the order in which they run.
func admissionPlugins(role Role) []string {
	off := kubeoptions.DefaultOffAdmissionPlugins()
	if role == Hub {
		off.Insert(memberAdmission...)
	}
	names := slices.DeleteFunc(slices.Clone(kubeoptions.AllOrderedPlugins), off.Has)
	return slices.Insert(names, slices.Index(names, mutatingpolicy.PluginName), ownAdmission)
}

func (p *Plane) admission(config *genericserver.Config) (admission.Interface, error) {
	plugins := kubeoptions.NewAdmissionOptions().GenericAdmission.Plugins
	plugins.Register(ownAdmission, func(io.Reader) (admission.Interface, error) {
		return admission.NewChainHandler(append([]admission.Interface{planeAdmission{p}}, p.config.Admission...)...), nil
	})

	dynamicClient, err := dynamic.NewForConfig(p.loopback)
	if err != nil {
		return nil, err
	}
	var quotas quota.Configuration
	if p.config.Role == Sandbox {
		if quotas, err = quotainstall.NewQuotaConfigurationForAdmission(p.informers, config.MergedResourceConfig); err != nil {
			return nil, err
		}
	}
	names := admissionPlugins(p.config.Role)
	defaults, err := admission.ReadAdmissionConfiguration(names, "", runtime.NewScheme())
	if err != nil {
		return nil, err
	}
	return plugins.NewFromPlugins(names, defaults, admission.PluginInitializers{
		initializer.NewAPIServerIDInitializer(config.APIServerID),
		initializer.New(p.client, dynamicClient, p.Informers(), config.Authorization.Authorizer,
			utilfeature.DefaultFeatureGate, config.EffectiveVersion, p.life.Done(), p.discoveryIndex.mapper),
		webhookinitializer.NewPluginInitializer(nil, noServiceResolver{}),
		controlplaneadmission.NewPluginInitializer(quotas, exclusion.Excluded()),
	}, nil)
}
