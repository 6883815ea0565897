package server

import (
	"fmt"
	"maps"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	discoveryv1beta1 "k8s.io/api/discovery/v1beta1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/kubernetes"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	aggregator "k8s.io/kube-aggregator/pkg/apiserver"
	aggregatorscheme "k8s.io/kube-aggregator/pkg/apiserver/scheme"
	apiservicerest "k8s.io/kube-aggregator/pkg/registry/apiservice/rest"
	"k8s.io/kubernetes/pkg/controlplane"
	controlplaneserver "k8s.io/kubernetes/pkg/controlplane/apiserver"
	"k8s.io/kubernetes/pkg/controlplane/reconcilers"
	"k8s.io/kubernetes/pkg/kubeapiserver"
	kubeoptions "k8s.io/kubernetes/pkg/kubeapiserver/options"
	"k8s.io/kubernetes/pkg/routes"
	"k8s.io/kubernetes/pkg/serviceaccount"
)

// builtInPriority puts built-in groups before those of custom resources, so
// that a short name such as "deployments" keeps its meaning.
const builtInPriority = 17000

// builtInResources makes api.builtIn and installs Kubernetes' own kinds in it.
// Of the groups' start-up hooks it keeps one; bootstrap does the work of the
// others without their one-second pauses.
func (p *Plane) builtInResources(generic *genericserver.Config, api *apiServer) error {
	config, err := p.kubeConfig(generic, api)
	if err != nil {
		return err
	}
	if api.builtIn, err = config.ControlPlane.Generic.New(controlplaneserver.KubeAPIServer, api.custom.GenericAPIServer); err != nil {
		return err
	}
	openID, err := serviceaccount.NewOpenIDMetadataProvider(tokenIssuer, "", generic.ExternalAddress, config.ControlPlane.ServiceAccountPublicKeysGetter)
	if err != nil {
		return err
	}
	routes.NewOpenIDMetadataServer(openID).Install(api.builtIn.Handler.GoRestfulContainer)

	client, err := kubernetes.NewForConfig(p.loopback)
	if err != nil {
		return err
	}
	providers, err := config.StorageProviders(client)
	if err != nil {
		return err
	}
	var groups []*genericserver.APIGroupInfo
	for _, provider := range providers {
		group, err := provider.NewRESTStorage(generic.MergedResourceConfig, generic.RESTOptionsGetter)
		if err != nil {
			return fmt.Errorf("serve API group %q: %w", provider.GroupName(), err)
		}
		switch versions := group.VersionedResourcesStorageMap; {
		case len(versions) == 0:
		case provider.GroupName() == "":
			// Listing these would probe a scheduler's and a controller manager's ports.
			delete(versions["v1"], "componentstatuses")
			if p.config.Role == Hub {
				if err := allowShrinkingClaims(versions["v1"]["persistentvolumeclaims"]); err != nil {
					return err
				}
			}
			if _, api.repairServices, err = provider.(genericserver.PostStartHookProvider).PostStartHook(); err != nil {
				return err
			}
			if err := api.builtIn.InstallLegacyAPIGroup(genericserver.DefaultLegacyAPIPrefix, withoutEmptyVersions(&group)); err != nil {
				return err
			}
			group.StaticOpenAPISpec = nil
		case provider.GroupName() == discoveryv1.GroupName && p.config.Role == Hub:
			// Kubernetes still has this version's types and conversions.
			versions[discoveryv1beta1.SchemeGroupVersion.Version] = maps.Clone(versions[discoveryv1.SchemeGroupVersion.Version])
			fallthrough
		default:
			groups = append(groups, withoutEmptyVersions(&group))
		}
	}

	// APIServices are objects like any other here.
	apiServices := apiservicerest.NewRESTStorage(aggregator.DefaultAPIResourceConfigSource(),
		p.restOptions(aggregatorscheme.Codecs.LegacyCodec(apiregistrationv1.SchemeGroupVersion)), false)
	groups = append(groups, withoutEmptyVersions(&apiServices))
	if err := api.builtIn.InstallAPIGroups(groups...); err != nil {
		return err
	}
	for i, group := range groups {
		// Frees memory. Only the custom resources' server reads this, and from its own group.
		group.StaticOpenAPISpec = nil
		for _, version := range group.PrioritizedVersions {
			p.discoveryIndex.SetGroupVersionPriority(metav1.GroupVersion(version), builtInPriority-i, 1)
		}
	}
	crds := apiextensionsv1.SchemeGroupVersion
	p.discoveryIndex.SetGroupVersionPriority(metav1.GroupVersion(crds), builtInPriority-len(groups), 1)
	api.builtIn.DiscoveryGroupManager.AddGroup(apiGroup(crds.Group, []string{crds.Version}, nil))
	return nil
}

// withoutEmptyVersions drops the versions that have no resources, each of which would be
// logged as a warning.
func withoutEmptyVersions(group *genericserver.APIGroupInfo) *genericserver.APIGroupInfo {
	all := group.PrioritizedVersions
	group.PrioritizedVersions = nil
	for _, version := range all {
		if len(group.VersionedResourcesStorageMap[version.Version]) > 0 {
			group.PrioritizedVersions = append(group.PrioritizedVersions, version)
		}
	}
	return group
}

func (p *Plane) kubeConfig(generic *genericserver.Config, api *apiServer) (controlplane.CompletedConfig, error) {
	options := p.storageOptions(nil)
	factoryConfig := kubeapiserver.NewStorageFactoryConfigEffectiveVersion(generic.EffectiveVersion)
	factoryConfig.APIResourceConfig = generic.MergedResourceConfig
	factory, err := factoryConfig.Complete(options).New()
	if err != nil {
		return controlplane.CompletedConfig{}, err
	}
	generic.RESTOptionsGetter = p.storage.wrap(options.CreateRESTOptionsGetter(factory, nil))

	issuer, err := serviceaccount.JWTTokenGenerator(tokenIssuer, p.config.Authority.ServiceAccountKey())
	if err != nil {
		return controlplane.CompletedConfig{}, err
	}
	keys, err := p.tokenKeys()
	if err != nil {
		return controlplane.CompletedConfig{}, err
	}
	config := controlplane.Config{
		ControlPlane: controlplaneserver.Config{Generic: generic, Extra: controlplaneserver.Extra{
			APIResourceConfigSource:        generic.MergedResourceConfig,
			StorageFactory:                 factory,
			EventTTL:                       time.Hour,
			VersionedInformers:             p.informers,
			ServiceAccountIssuer:           issuer,
			ServiceAccountPublicKeysGetter: keys,
		}},
		Extra: controlplane.Extra{
			ServiceIPRange:           api.serviceRanges[0],
			SecondaryServiceIPRange:  api.serviceRanges[1],
			APIServerServicePort:     443,
			ServiceNodePortRange:     kubeoptions.DefaultServiceNodePortRange,
			EndpointReconcilerConfig: controlplane.EndpointReconcilerConfig{Reconciler: reconcilers.NewNoneEndpointReconciler()},
		},
	}
	return config.Complete(), nil
}
