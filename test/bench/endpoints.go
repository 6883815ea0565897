package main

import (
	"context"
	"errors"
	"net/netip"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	discoveryclient "k8s.io/client-go/kubernetes/typed/discovery/v1"
)

func init() { register("endpoints", endpoints) }

const sharedService = `
apiVersion: v1
kind: Service
metadata: {name: shared}
spec: {ports: [{port: 80}]}
---
apiVersion: networking.karmada.io/v1alpha1
kind: MultiClusterService
metadata: {name: shared}
spec: {types: [CrossCluster], providerClusters: [{name: member-1}]}`

// endpoints times an endpoint's way from a provider to two consumers, beside a client that writes all three slices.
func endpoints(ctx context.Context, l *lab) error {
	f, err := l.fleet(ctx, 3)
	if err != nil {
		return err
	}
	if _, err := f.hub.Kubectl("apply", "-f", "-").Input(sharedService).Run(ctx); err != nil {
		return err
	}
	direct, err := f.endpointDelay(ctx, "direct", 3)
	if err != nil {
		return err
	}
	ours, err := f.endpointDelay(ctx, "shared", 1)
	if err != nil {
		return err
	}
	l.report(figure{"An endpoint's change, to two consumers", "ms", ms(ours), "direct", ms(direct), atMost(3)})
	return nil
}

// endpointDelay writes a Service's slice in the first so many members, and waits for it in all but the first.
func (f *fleet) endpointDelay(ctx context.Context, service string, written int) (time.Duration, error) {
	var clients []discoveryclient.EndpointSliceInterface
	var consumers []watch.Interface
	for i, m := range f.members {
		kube, err := protobuf(m.Config)
		if err != nil {
			return 0, err
		}
		clients = append(clients, kube.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault))
		if i == 0 {
			continue
		}
		changes, err := clients[i].Watch(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service, ResourceVersion: "0"})
		if err != nil {
			return 0, err
		}
		defer changes.Stop()
		consumers = append(consumers, changes)
	}

	address, made := netip.MustParseAddr("10.244.0.0"), false
	change := func(ctx context.Context) (_ time.Duration, err error) {
		address = address.Next()
		slice := &discoveryv1.EndpointSlice{
			ObjectMeta:  metav1.ObjectMeta{Name: service, Labels: map[string]string{discoveryv1.LabelServiceName: service}},
			AddressType: discoveryv1.AddressTypeIPv4,
			Ports:       []discoveryv1.EndpointPort{{Port: new(int32(80))}},
			Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{address.String()}}},
		}
		start := time.Now()
		for _, member := range clients[:written] {
			if made {
				_, err = member.Update(ctx, slice, metav1.UpdateOptions{})
			} else {
				_, err = member.Create(ctx, slice, metav1.CreateOptions{})
			}
			if err != nil {
				return 0, err
			}
		}
		made = true
		for _, consumer := range consumers {
			if err := awaitAddress(consumer, address.String()); err != nil {
				return 0, err
			}
		}
		return time.Since(start), nil
	}
	// The first change waits for the Service too.
	if _, err := change(ctx); err != nil {
		return 0, err
	}
	if _, err := f.quiet(ctx); err != nil {
		return 0, err
	}
	return medianOf(ctx, change)
}

func awaitAddress(changes watch.Interface, address string) error {
	for event := range changes.ResultChan() {
		if slice, ok := event.Object.(*discoveryv1.EndpointSlice); ok && len(slice.Endpoints) > 0 && slice.Endpoints[0].Addresses[0] == address {
			return nil
		}
	}
	return errors.New("the watch ended before the endpoint arrived")
}
