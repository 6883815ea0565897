package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	extensions "k8s.io/apiextensions-apiserver/pkg/apiserver"
	crdlisters "k8s.io/apiextensions-apiserver/pkg/client/listers/apiextensions/v1"
	extensionsoptions "k8s.io/apiextensions-apiserver/pkg/cmd/server/options"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/registry/generic"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/healthz"
	serveroptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	"k8s.io/kubernetes/pkg/capabilities"
	"k8s.io/kubernetes/pkg/controlplane"
	kubeoptions "k8s.io/kubernetes/pkg/kubeapiserver/options"
)

// apiServer is kube-apiserver without its aggregation layer. Requests go to the
// built-in kinds first, then to custom resources.
type apiServer struct {
	builtIn    *genericserver.GenericAPIServer
	custom     *extensions.CustomResourceDefinitions
	crds       crdlisters.CustomResourceDefinitionLister
	crdsSynced func() bool
	handler    http.Handler
	authorizer authorizer.Authorizer
	// serviceRanges are where cluster IPs come from; the second may be empty.
	serviceRanges [2]net.IPNet
	// repairServices starts the upkeep of allocated addresses and ports, and
	// returns after its first pass.
	repairServices genericserver.PostStartHookFunc
	openAPI        *openAPI
}

// assembleLock lets only one plane at a time change the libraries' process-wide state.
var assembleLock = make(chan struct{}, 1)

var allowPrivileged = sync.OnceFunc(func() { capabilities.Setup(true, 0) })

// assemble builds the API server. Nothing is served yet. If it fails midway it
// returns what there is to destroy.
func (p *Plane) assemble(ctx context.Context) (*apiServer, error) {
	select {
	case assembleLock <- struct{}{}:
		defer func() { <-assembleLock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	// Past this point cancelling must wait: the libraries' constructors start
	// goroutines that only running their controllers can end.
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	allowPrivileged()

	ranges, err := p.config.serviceRanges()
	if err != nil {
		return nil, err
	}
	config, err := p.genericConfig()
	if err != nil {
		return nil, err
	}
	api := &apiServer{authorizer: config.Authorization.Authorizer, serviceRanges: ranges}
	if api.custom, err = p.customResources(*config); err != nil {
		return nil, fmt.Errorf("serve custom resources: %w", err)
	}
	crds := api.custom.Informers.Apiextensions().V1().CustomResourceDefinitions()
	api.crds, api.crdsSynced = crds.Lister(), crds.Informer().HasSynced
	transform := effectiveObject
	if p.config.Role == Hub {
		transform, p.discoveryIndex.prefers = effectiveHubCRD, p.isOnlyVersion
	}
	if err := crds.Informer().SetTransform(transform); err != nil {
		return api, err
	}
	config.AddReadyzChecks(healthz.NamedCheck("etcd", p.checkStorage))
	config.EnableProfiling = p.config.Role == Hub
	if err := p.builtInResources(config, api); err != nil {
		return api, err
	}
	// Field management has built its own models from these, so their memory can go.
	clear(config.OpenAPIV3Config.Definitions)
	config.OpenAPIV3Config.Definitions = nil
	shareRoutes(api.builtIn.Handler.GoRestfulContainer)

	p.discoveryIndex.groups = api.builtIn.DiscoveryGroupManager
	api.openAPI = newOpenAPI(api)
	api.builtIn.Handler.NonGoRestfulMux.Handle("/openapi/v2", api.openAPI)
	api.builtIn.Handler.NonGoRestfulMux.Handle("/openapi/v3", api.openAPI)
	api.builtIn.Handler.NonGoRestfulMux.HandlePrefix("/openapi/v3/", api.openAPI)
	api.builtIn.Handler.NonGoRestfulMux.Handle("/metrics", metricsHandler(p.config.Metrics))
	api.builtIn.PrepareRun()
	api.handler = p.filters(api.builtIn.UnprotectedHandler(), config)
	return api, nil
}

func (a *apiServer) destroy() {
	if a.openAPI != nil {
		a.openAPI.forget()
	}
	if a.builtIn != nil {
		a.builtIn.Destroy()
	} else {
		a.custom.GenericAPIServer.Destroy()
	}
}

func (p *Plane) genericConfig() (*genericserver.Config, error) {
	config := genericserver.NewConfig(legacyscheme.Codecs)
	config.EffectiveVersion = effectiveVersion()
	config.ExternalAddress = p.frontend.address
	config.LoopbackClientConfig = p.loopback
	config.MergedResourceConfig = controlplane.DefaultAPIResourceConfigSource()
	config.AggregatedDiscoveryGroupManager = p.discoveryIndex
	config.StorageObjectCountTracker = nil
	config.EnableMetrics, config.EnableProfiling = false, false
	config.OpenAPIV3Config, config.SkipOpenAPIInstallation = openAPIV3Config(), true
	// The default "log" check starts a goroutine that never ends.
	config.HealthzChecks = []healthz.HealthChecker{healthz.PingHealthz}
	config.LivezChecks = []healthz.HealthChecker{healthz.PingHealthz}
	config.ReadyzChecks = []healthz.HealthChecker{healthz.PingHealthz}
	config.BuildHandlerChainFunc = func(h http.Handler, _ *genericserver.Config) http.Handler { return h }
	// A hook that returns an error exits the process, and crd-informer-synced does on a
	// cancelled start, so bootstrap waits for CRDs instead. The other only feeds metrics.
	config.DisabledPostStartHooks.Insert("crd-informer-synced", "max-in-flight-filter")

	var err error
	if config.Authentication, err = p.authentication(); err != nil {
		return nil, fmt.Errorf("set up authentication: %w", err)
	}
	if config.Authorization.Authorizer, config.RuleResolver, err = p.authorization(); err != nil {
		return nil, fmt.Errorf("set up authorization: %w", err)
	}
	if config.AdmissionControl, err = p.admission(config); err != nil {
		return nil, fmt.Errorf("set up admission: %w", err)
	}
	return config, nil
}

func (p *Plane) customResources(config genericserver.Config) (*extensions.CustomResourceDefinitions, error) {
	config.MergedResourceConfig = extensions.DefaultAPIResourceConfigSource()
	config.RESTOptionsGetter = p.restOptions(extensions.Codecs.LegacyCodec(apiextensionsv1.SchemeGroupVersion))
	complete := (&extensions.Config{
		GenericConfig: &genericserver.RecommendedConfig{Config: config},
		ExtraConfig: extensions.ExtraConfig{
			CRDRESTOptionsGetter: p.storage.wrap(extensionsoptions.NewCRDRESTOptionsGetter(*p.storageOptions(nil), nil, nil)),
			MasterCount:          1,
			ServiceResolver:      noServiceResolver{},
		},
	}).Complete()
	return complete.New(genericserver.NewEmptyDelegateWithCustomHandler(http.NotFoundHandler()))
}

func (p *Plane) storageOptions(codec runtime.Codec) *serveroptions.EtcdOptions {
	backend := storagebackend.NewDefaultConfig(kubeoptions.DefaultEtcdPathPrefix, codec)
	// Only the node port allocator opens a connection of its own.
	tracer := backend.Transport.TracerProvider
	backend.Transport = p.config.Store.Transport()
	backend.Transport.TracerProvider = tracer
	backend.CompactionInterval = 0

	options := serveroptions.NewEtcdOptions(backend)
	options.DefaultStorageMediaType = runtime.ContentTypeProtobuf
	options.DeleteCollectionWorkers = 4
	// Counts would feed priority and fairness, which a plane does without.
	options.StorageConfig.CountMetricPollPeriod = 0
	return options
}

// restOptions returns the storage options for kinds that share one codec.
func (p *Plane) restOptions(codec runtime.Codec) generic.RESTOptionsGetter {
	options := p.storageOptions(codec)
	return p.storage.wrap(options.CreateRESTOptionsGetter(&serveroptions.SimpleStorageFactory{StorageConfig: options.StorageConfig}, nil))
}

func (p *Plane) checkStorage(r *http.Request) error {
	ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
	defer cancel()
	_, err := p.storage.client.KV.Get(ctx, kubeoptions.DefaultEtcdPathPrefix+"/health")
	return err
}
