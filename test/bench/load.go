package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

const (
	writers = 8
	image   = "registry.example/web:1"
)

// A load makes Deployments in a namespace of its own, and sees them arrive.
type load struct {
	namespace string
	hub       kubernetes.Interface
	members   []kubernetes.Interface
	// direct loads are bound by no policy: the writer makes the copies itself.
	direct bool
	made   atomic.Int64

	mu       sync.Mutex
	expected map[string]*arrival
}

// An arrival is a copy that some members have yet to show.
type arrival struct {
	generation int64
	missing    map[int]bool
	at         chan time.Time
}

// direct returns the baseline's load.
func (f *fleet) direct(ctx context.Context, namespace string) (*load, error) {
	return f.load(ctx, &load{namespace: namespace, direct: true}, f.members, nil)
}

// federated returns a load that a policy duplicates to the members with these
// labels, and that counts as arrived in watched.
func (f *fleet) federated(ctx context.Context, namespace string, watched []member, labels map[string]string) (*load, error) {
	return f.load(ctx, &load{namespace: namespace}, watched, &corev1alpha1.PropagationPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "bench"},
		Spec: corev1alpha1.PropagationPolicySpec{
			SchedulingMode: corev1alpha1.SchedulingModeDuplicate, ClusterSelector: labels,
			ReschedulePolicy: &corev1alpha1.ReschedulePolicy{Trigger: &corev1alpha1.RescheduleTrigger{ClusterJoined: true, ClusterLabelsChanged: true}},
		},
	})
}

func (f *fleet) load(ctx context.Context, l *load, watched []member, policy client.Object) (_ *load, err error) {
	l.expected = map[string]*arrival{}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: l.namespace}}
	for _, m := range watched {
		if err := l.watch(ctx, m); err != nil {
			return nil, err
		}
		if l.direct {
			if _, err := m.Kube.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); err != nil {
				return nil, err
			}
		}
	}
	if l.hub, err = protobuf(f.hub.Config); err != nil {
		return nil, err
	}
	if _, err := l.hub.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	if !l.direct {
		if err := f.client.Create(ctx, policy); err != nil {
			return nil, err
		}
	}
	// The first object pays for the namespace and the connections.
	if _, err := l.single(ctx); err != nil {
		return nil, err
	}
	_, err = f.quiet(ctx)
	return l, err
}

func (l *load) watch(ctx context.Context, m member) error {
	kube, err := protobuf(m.Config)
	if err != nil {
		return err
	}
	index := len(l.members)
	l.members = append(l.members, kube)
	seen := func(object any) {
		deployment := object.(*appsv1.Deployment)
		l.mu.Lock()
		defer l.mu.Unlock()
		a := l.expected[deployment.Name]
		if a == nil || deployment.Generation < a.generation || deployment.Spec.Template.Spec.Containers[0].Image != image {
			return
		}
		if delete(a.missing, index); len(a.missing) == 0 {
			delete(l.expected, deployment.Name)
			a.at <- time.Now()
		}
	}
	informer := informers.NewSharedInformerFactoryWithOptions(kube, 0, informers.WithNamespace(l.namespace)).Apps().V1().Deployments().Informer()
	if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: seen, UpdateFunc: func(_, object any) { seen(object) }}); err != nil {
		return err
	}
	go informer.RunWithContext(ctx)
	return poll(ctx, func(context.Context) (bool, error) { return informer.HasSynced(), nil })
}

// expect waits for a generation in the first so many members.
func (l *load) expect(name string, generation int64, members int) *arrival {
	a := &arrival{generation, map[int]bool{}, make(chan time.Time, 1)}
	for i := range members {
		a.missing[i] = true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expected[name] = a
	return a
}

func (a *arrival) since(ctx context.Context, start time.Time) (time.Duration, error) {
	select {
	case at := <-a.at:
		return at.Sub(start), nil
	case <-ctx.Done():
		return 0, fmt.Errorf("a copy did not arrive: %w", ctx.Err())
	}
}

func deploymentName(number int64) string { return fmt.Sprintf("web-%05d", number) }

func (l *load) create(ctx context.Context) (*arrival, error) {
	name := deploymentName(l.made.Add(1))
	pods := map[string]string{"app": name}
	deployment := &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(2)),
			Selector: &metav1.LabelSelector{MatchLabels: pods},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: pods},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: image}}},
			},
		},
	}
	targets := []kubernetes.Interface{l.hub}
	if l.direct {
		targets = append(targets, l.members...)
	} else {
		deployment.Labels = map[string]string{corev1alpha1.PropagationPolicyNameLabel: "bench"}
	}
	a := l.expect(name, 1, len(l.members))
	for _, target := range targets {
		if _, err := target.AppsV1().Deployments(l.namespace).Create(ctx, deployment, metav1.CreateOptions{}); err != nil {
			return nil, err
		}
	}
	return a, nil
}

// single makes one Deployment, and returns how long it took to reach every member.
func (l *load) single(ctx context.Context) (time.Duration, error) {
	start := time.Now()
	a, err := l.create(ctx)
	if err != nil {
		return 0, err
	}
	return a.since(ctx, start)
}

// burst makes count Deployments as fast as the writers can, and returns how long
// it took until the last had reached every member.
func (l *load) burst(ctx context.Context, count int) (total time.Duration, err error) {
	start := time.Now()
	arrivals := make([]*arrival, count)
	group, writing := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for i := range arrivals {
		group.Go(func() (err error) {
			arrivals[i], err = l.create(writing)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return 0, err
	}
	for _, a := range arrivals {
		took, err := a.since(ctx, start)
		if err != nil {
			return 0, err
		}
		total = max(total, took)
	}
	return total, nil
}

// medianOf takes -singles samples, far enough apart that each finds the hub at rest.
func medianOf(ctx context.Context, sample func(context.Context) (time.Duration, error)) (time.Duration, error) {
	samples := make([]time.Duration, *singles)
	for i := range samples {
		var err error
		if samples[i], err = sample(ctx); err != nil {
			return 0, err
		}
		if err := pause(ctx, 100*time.Millisecond); err != nil {
			return 0, err
		}
	}
	return median(samples), nil
}
