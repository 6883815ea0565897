package embed

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apiadmission "k8s.io/apiserver/pkg/admission"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/federate"
	"github.com/flotilla-sh/flotilla/controllers/ingress"
	"github.com/flotilla-sh/flotilla/controllers/kinds"
	"github.com/flotilla-sh/flotilla/controllers/kubeconfig"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/member/enroll"
	"github.com/flotilla-sh/flotilla/controllers/member/proxy"
	"github.com/flotilla-sh/flotilla/controllers/member/roles"
	"github.com/flotilla-sh/flotilla/controllers/overview"
	"github.com/flotilla-sh/flotilla/controllers/owed"
	"github.com/flotilla-sh/flotilla/controllers/placement"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/rollout"
	"github.com/flotilla-sh/flotilla/controllers/rollout/lookup"
	"github.com/flotilla-sh/flotilla/controllers/sandbox"
	"github.com/flotilla-sh/flotilla/controllers/services"
	"github.com/flotilla-sh/flotilla/controllers/services/endpoints"
	"github.com/flotilla-sh/flotilla/controllers/status"
	"github.com/flotilla-sh/flotilla/server"
	"github.com/flotilla-sh/flotilla/server/gateway"
	"github.com/flotilla-sh/flotilla/server/pki"
	"github.com/flotilla-sh/flotilla/storage"
	"github.com/flotilla-sh/flotilla/storage/logfilter"
)

// ownershipRanks lists the hub's most numerous resources, owners before their dependents.
var ownershipRanks = map[schema.GroupResource]int{
	corev1alpha1.Resource("federatedobjects"): 1, corev1alpha1.Resource("collectedstatuses"): 2, corev1alpha1.Resource("propagatedversions"): 2,
}

// start brings the hub's parts up, each after those that it needs. ctx bounds
// the start only. The parts stop in the reverse order of the calls to onClose.
func (h *Hub) start(ctx context.Context, options Options) error {
	// 1. Storage. A standby waits here and listens on no port, so that clients try the next address.
	store, err := h.openStorage(ctx, options)
	if err != nil {
		return err
	}
	settings := decide.Settings{HubStarted: time.Now(), FailoverAfter: options.FailoverAfter, HandoverTimeout: options.HandoverTimeout}

	// 2. The API server. The parts that it calls exist before it, and are connected to it below.
	problems := problem.NewRecorder(h.life)
	fleet := member.NewFleet()
	agents, memberProxy, plugin := &enroll.Server{}, &proxy.Handler{Fleet: fleet}, &admission.Plugin{}
	rolloutLookup := &lookup.Handler{}
	intercept := func(next http.Handler) http.Handler { return memberProxy.Intercept(rolloutLookup.Intercept(next)) }
	h.sandboxes = sandbox.New(h.life, sandbox.Options{
		Dir: h.dir, Disposable: options.DataDir == "", SharedDatastore: options.Datastore != "", Problems: problems, Log: h.log.WithName("sandbox"),
	})
	listener, err := h.listen(ctx, "--listen", options.Listen)
	if err != nil {
		return err
	}
	// A machine that will not list its addresses is advertised on loopback.
	own, _ := net.InterfaceAddrs()
	var host string
	if h.localAddress, host, h.address, err = addresses(options.Advertise, listener.Addr().(*net.TCPAddr).AddrPort(), own); err != nil {
		return err
	}
	plane, err := server.Start(ctx, server.Config{
		Name: "hub", Role: server.Hub, Store: store, Authority: h.authority, Metrics: h.metrics, Log: h.log,
		Listener: listener, Hosts: append([]string{host}, options.TLSSANs...),
		Admission: []apiadmission.Interface{
			kinds.Protection{},
			h.sandboxes.Admission(),
			fleet.Admission(),
			member.KeepIncarnation(),
			plugin,
			owed.Admission(),
			placement.Admission(),
			services.Admission(),
			ingress.Admission(),
		},
		Confine: agents.Confine, Intercept: intercept, RenewalPath: enroll.RenewPath, Unreadable: kinds.ReportUnreadable(problems),
		Propagated: plugin.Propagated, OwnershipRanks: ownershipRanks, Packed: slices.Collect(maps.Keys(ownershipRanks)),
	})
	if err != nil {
		return err
	}
	h.onClose(plane.Close)

	// 3. Clients, and the objects that the controllers take for granted.
	config := plane.RESTConfig()
	config.UserAgent, config.WarningHandlerWithContext = "flotilla", rest.NoWarnings{} // Warnings are for people.
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	sources, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	if h.client, err = client.NewWithWatch(config, client.Options{Scheme: Scheme()}); err != nil {
		return err
	}
	writer := client.WithFieldOwner(h.client, resource.FieldManager)
	hubID, err := h.installDefaults(ctx, kube, options)
	if err != nil {
		return err
	}
	if err := federate.MarkReinterpreted(ctx, h.client, sources, h.log); err != nil {
		return err
	}
	broadcaster := events.NewBroadcaster(&events.EventSinkImpl{Interface: kube.EventsV1()})
	h.onClose(func() error {
		broadcaster.Shutdown()
		return nil
	})
	if err := broadcaster.StartRecordingToSinkWithContext(logr.NewContext(h.life, logfilter.Library(h.life, h.log))); err != nil {
		return err
	}
	recorder := func(controller string) events.EventRecorder {
		return broadcaster.NewRecorder(h.client.Scheme(), controller)
	}

	// 4. Members. Those of a restored hub are paused before any controller runs.
	if err := store.AfterRestore(ctx, func(taken time.Time) error { return member.PauseRestored(ctx, h.client, taken) }); err != nil {
		return err
	}
	h.onClose(h.sandboxes.Close)
	if err := h.sandboxes.Connect(ctx, config, h.client); err != nil {
		return err
	}
	if h.kubeconfigs, err = kubeconfig.Load(ctx, h.life, kubeconfig.Config{
		Dir: h.dir, Authority: h.authority, Address: h.address, LocalAddress: h.localAddress, Kube: kube, Members: fleet.Names,
	}); err != nil {
		return err
	}
	memberProxy.Authorizer = plane.Authorizer()
	agents.Start(enroll.Options{HubID: hubID, Address: h.address, Authority: h.authority, Kube: kube, Client: h.client, TunnelServer: fleet.TunnelServer})
	if err := fleet.Setup(member.Options{
		HubID: hubID, Address: h.address, UnreadyAfter: options.UnreadyAfter,
		Client: h.client, Events: recorder("flotilla.sh/member"), Problems: problems, SandboxDialer: h.sandboxes.PodDialer, SandboxListens: h.sandboxes.Listens,
		Metrics: h.metrics, Log: h.log.WithName("member"), Changed: h.kubeconfigs.MembersChanged,
	}); err != nil {
		return err
	}

	// 5. Propagation, which takes an object to the members and brings its status back.
	h.catalog = catalog.New(h.client, sources)
	hubEvents, delay := recorder(resource.FieldManager), deliver.NewDelayHistogram()
	h.metrics.MustRegister(delay)
	deliverer := &deliver.Deliverer{Catalog: h.catalog, Fleet: fleet, Hub: writer, Events: hubEvents, Delay: delay, HubID: hubID}
	federateController := &federate.Controller{Catalog: h.catalog, Copies: deliverer, Fleet: fleet, Hub: writer, Events: hubEvents, Problems: problems, Settings: settings}
	owedController := owed.New(h.life, h.catalog, deliverer, writer, problems)
	statusController := &status.Controller{Catalog: h.catalog, Copies: deliverer, Debts: owedController, Fleet: fleet, Hub: writer, Problems: problems}
	placementController := &placement.Controller{
		Catalog: h.catalog, Copies: deliverer, Fleet: fleet, Hub: h.client, Events: recorder("flotilla.sh/placement"), Problems: problems,
		HubStarted: settings.HubStarted, FailoverAfter: options.FailoverAfter,
	}

	rolloutController := rollout.New(h.life, rollout.Config{
		Catalog: h.catalog, Copies: deliverer, Fleet: fleet, Hub: writer, Events: recorder("flotilla.sh/rollout"), Problems: problems,
		Federating: federateController.Busy, HubStarted: settings.HubStarted,
	})
	h.metrics.MustRegister(rolloutController)

	// 6. Traffic.
	httpGateway, err := h.openGateway(ctx, options)
	if err != nil {
		return err
	}
	collector := endpoints.NewCollector(h.catalog, fleet, options.FailoverAfter, settings.HubStarted)
	serviceController := &services.Controller{
		Catalog: h.catalog, Fleet: fleet, Endpoints: collector, Client: h.client, Events: hubEvents, Problems: problems, HubID: hubID, Started: settings.HubStarted,
	}
	ingressController := ingress.New(ingress.Config{Gateway: httpGateway, HubHost: host, Catalog: h.catalog, Endpoints: collector, Client: h.client, Problems: problems})

	h.metrics.MustRegister(&overview.Metric{Catalog: h.catalog, Problems: problems, Imports: serviceController.Imports})

	// 7. Run the controllers, and wait until each part can do its work.
	h.run(h.sandboxes.Start, fleet.Start, h.catalog.Start, func(ctx context.Context) error { return problems.Run(ctx, kube.CoreV1()) },
		federateController.Start, deliverer.Start, owedController.Start, statusController.Start, placementController.Start, rolloutController.Start,
		collector.Start, serviceController.Start, ingressController.Start)
	if err := awaitClosed(ctx, fleet.Started()); err != nil {
		return err
	}
	if err := h.sandboxes.AddNumbered(ctx, options.Sandboxes); err != nil {
		return err
	}
	if err := h.kubeconfigs.Write(ctx); err != nil {
		return err
	}
	h.run(h.kubeconfigs.Start)
	if !h.catalog.Wait(ctx) {
		return ctx.Err()
	}
	plugin.Connect(h.catalog, deliverer, admission.APIServer{Reader: h.client, Discovery: kube.Discovery()}, settings)
	rolloutLookup.Connect(lookup.Hub{Catalog: h.catalog, Authorizer: plane.Authorizer(), Federating: federateController.Busy, Refresh: rolloutController.Refresh})
	if err := serviceController.AwaitSimulated(ctx); err != nil {
		return err
	}
	return awaitClosed(ctx, ingressController.Serving())
}

// openStorage opens the data directory, the store and the keys, and returns when this hub is the active one.
func (h *Hub) openStorage(ctx context.Context, options Options) (store *storage.Store, err error) {
	path := options.DataDir
	if path == "" {
		if path, err = os.MkdirTemp("", "flotilla-"); err != nil {
			return nil, fmt.Errorf("make a temporary data directory: %w", err)
		}
		h.onClose(func() error { return os.RemoveAll(path) })
	} else if entries, _ := os.ReadDir(path); len(entries) == 0 {
		// In a directory that has been used, a second hub must hear of the lock instead.
		if err := tryAddresses(ctx, options); err != nil {
			return nil, err
		}
	}
	if h.dir, err = storage.OpenDir(path); err != nil {
		return nil, err
	}
	h.onClose(h.dir.Close)

	if store, err = h.dir.OpenHub(ctx, storage.Config{
		URL: options.Datastore, Disposable: options.DataDir == "", Log: h.log.WithName("storage"), Metrics: h.metrics,
	}); err != nil {
		return nil, err
	}
	h.onClose(store.Close)

	if h.authority, err = pki.Open(h.dir.Path(storage.Keys)); err != nil || options.Datastore == "" {
		return store, err
	}
	if err := h.dir.CheckSharedKeys(ctx, store, h.authority.Fingerprint()); err != nil {
		return nil, err
	}
	return store, store.Acquire(ctx, h.fail)
}

// installDefaults writes only what is missing or old. It returns the hub's ID, which is the UID of its kube-system.
func (h *Hub) installDefaults(ctx context.Context, kube *kubernetes.Clientset, options Options) (string, error) {
	var system corev1.Namespace
	if err := h.client.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &system); err != nil {
		return "", fmt.Errorf("read the hub's identity: %w", err)
	}
	if err := server.Ensure(ctx, kube.CoreV1().Namespaces(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: corev1alpha1.SystemNamespace}}); err != nil {
		return "", err
	}
	if err := kinds.InstallCRDs(ctx, h.client, kube.DiscoveryClient, options.CRDs); err != nil {
		return "", err
	}
	if err := kinds.Install(ctx, client.WithFieldOwner(h.client, resource.FieldManager), kinds.Defaults()); err != nil {
		return "", err
	}
	if err := roles.Install(kube); err != nil {
		return "", err
	}
	return string(system.UID), placement.CreateDefaultLocation(ctx, h.client)
}

// openGateway returns nil unless the options ask for a gateway.
func (h *Hub) openGateway(ctx context.Context, options Options) (*gateway.Gateway, error) {
	plain, err := h.listen(ctx, "--gateway", options.Gateway)
	if err != nil {
		return nil, err
	}
	secure, err := h.listen(ctx, "--gateway-tls", options.GatewayTLS)
	if err != nil || plain == nil && secure == nil {
		return nil, err
	}
	g, err := gateway.New(gateway.Config{Listener: plain, TLSListener: secure, Log: h.log.WithName("gateway"), Metrics: h.metrics})
	if err == nil {
		h.onClose(func() error {
			g.Close()
			return nil
		})
	}
	return g, err
}

// listen binds address until the hub stops. It returns nil for the empty address.
func (h *Hub) listen(ctx context.Context, flag, address string) (listener net.Listener, err error) {
	if address == "" {
		return nil, nil
	}
	if listener, err = listen(ctx, flag, address); err == nil {
		h.onClose(func() error {
			_ = listener.Close() // Its server has closed it already, unless the start failed first.
			return nil
		})
	}
	return listener, err
}

// run runs the controllers until the hub stops, and stops the hub if they fail.
func (h *Hub) run(controllers ...func(context.Context) error) {
	var running errgroup.Group
	for _, start := range controllers {
		running.Go(func() error {
			if err := start(h.life); err != nil {
				h.fail(fmt.Errorf("run controllers: %w", err))
			}
			return nil
		})
	}
	h.onClose(running.Wait)
}
