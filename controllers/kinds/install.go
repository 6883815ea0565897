package kinds

import (
	"context"
	"fmt"
	"maps"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// RecordName is the ConfigMap, in the system namespace, that holds a digest
// of each default as it was installed. It tells a user's edit from an old default.
const RecordName = "flotilla-default-types"

// Install creates new defaults and upgrades untouched ones. One that a user has
// edited or deleted stays that way. The client must not read from a cache.
func Install(ctx context.Context, hub client.Client, defaults []*corev1alpha1.FederatedTypeConfig) error {
	record := &corev1.ConfigMap{}
	record.Namespace, record.Name = corev1alpha1.SystemNamespace, RecordName
	if err := hub.Get(ctx, client.ObjectKeyFromObject(record), record); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("read the record of default types: %w", err)
	}
	installed := map[string]string{}
	for _, wanted := range defaults {
		installed[wanted.Name] = resource.Digest(wanted.Spec)
	}
	if maps.Equal(installed, record.Data) {
		return nil
	}

	var writes errgroup.Group
	for _, wanted := range defaults {
		writes.Go(func() error {
			if err := install(ctx, hub, wanted, record.Data[wanted.Name]); err != nil {
				return fmt.Errorf("install type config %s: %w", wanted.Name, err)
			}
			return nil
		})
	}
	if err := writes.Wait(); err != nil {
		return err
	}

	record.Data = installed
	if record.ResourceVersion == "" {
		return hub.Create(ctx, record)
	}
	return hub.Update(ctx, record)
}

func install(ctx context.Context, hub client.Client, wanted *config, recorded string) error {
	if recorded == "" {
		return client.IgnoreAlreadyExists(hub.Create(ctx, wanted.DeepCopy()))
	}
	var stored config
	if err := hub.Get(ctx, client.ObjectKeyFromObject(wanted), &stored); err != nil {
		return client.IgnoreNotFound(err)
	}
	if resource.Digest(stored.Spec) != recorded || recorded == resource.Digest(wanted.Spec) {
		return nil
	}
	stored.Spec = wanted.Spec
	return hub.Update(ctx, &stored)
}
