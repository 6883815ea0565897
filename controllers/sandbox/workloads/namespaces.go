package workloads

import (
	"context"
	"sync"
	"time"

	"k8s.io/apiserver/pkg/quota/v1/generic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/controller-manager/pkg/informerfactory"
	"k8s.io/klog/v2"
	kubecontroller "k8s.io/kubernetes/pkg/controller"
	"k8s.io/kubernetes/pkg/controller/certificates/rootcacertpublisher"
	"k8s.io/kubernetes/pkg/controller/resourcequota"
	"k8s.io/kubernetes/pkg/controller/serviceaccount"
	quotainstall "k8s.io/kubernetes/pkg/quota/v1/install"
)

func newServiceAccounts(ctx context.Context, c Cluster) (runFunc, error) {
	core := c.Informers.Core().V1()
	accounts, err := serviceaccount.NewServiceAccountsController(klog.FromContext(ctx),
		core.ServiceAccounts(), core.Namespaces(), c.Client, serviceaccount.DefaultServiceAccountsControllerOptions())
	return withWorkers(accounts.Run), err
}

func newTokens(ctx context.Context, c Cluster) (runFunc, error) {
	core := c.Informers.Core().V1()
	tokens, err := serviceaccount.NewTokensController(klog.FromContext(ctx), core.ServiceAccounts(), core.Secrets(), c.Client,
		serviceaccount.TokensControllerOptions{TokenGenerator: c.Tokens, RootCA: c.RootCA})
	return withWorkers(tokens.Run), err
}

func newRootCAPublisher(_ context.Context, c Cluster) (runFunc, error) {
	core := c.Informers.Core().V1()
	publisher, err := rootcacertpublisher.NewPublisher(core.ConfigMaps(), core.Namespaces(), c.Client, c.RootCA)
	return withWorkers(publisher.Run), err
}

// newQuotas matters because admission refuses what a quota covers until the quota has a status.
func newQuotas(ctx context.Context, c Cluster) (runFunc, error) {
	metadataClient, err := metadata.NewForConfig(c.Config)
	if err != nil {
		return nil, err
	}
	config, err := quotainstall.NewQuotaConfigurationForControllers(generic.ListerFuncForResourceFunc(c.Informers.ForResource), c.Informers)
	if err != nil {
		return nil, err
	}
	started := make(chan struct{})
	close(started)
	discover := c.Client.Discovery().ServerPreferredNamespacedResources
	quotas, err := resourcequota.NewController(ctx, &resourcequota.ControllerOptions{
		QuotaClient:               c.Client.CoreV1(),
		ResourceQuotaInformer:     c.Informers.Core().V1().ResourceQuotas(),
		ResyncPeriod:              kubecontroller.StaticResyncPeriodFunc(5 * time.Minute),
		InformerFactory:           informerfactory.NewInformerFactory(c.Informers, metadatainformer.NewSharedInformerFactory(metadataClient, 0)),
		ReplenishmentResyncPeriod: kubecontroller.NoResyncPeriodFunc,
		DiscoveryFunc:             discover,
		IgnoredResourcesFunc:      config.IgnoredResources,
		InformersStarted:          started,
		Registry:                  generic.NewRegistry(config.Evaluators()),
		UpdateFilter:              quotainstall.DefaultUpdateFilter(),
	})
	return func(ctx context.Context) {
		var running sync.WaitGroup
		running.Go(func() { quotas.Run(ctx, workers) })
		quotas.Sync(ctx, discover, 30*time.Second)
		running.Wait()
	}, err
}
