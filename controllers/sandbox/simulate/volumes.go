package simulate

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/controllers/queue"
)

const (
	provisioner  = "simulated.flotilla.sh"
	defaultClass = "standard"
)

// EnsureStorageClass makes the default class, whose volumes Volumes provides.
func EnsureStorageClass(ctx context.Context, client kubernetes.Interface) error {
	_, err := client.StorageV1().StorageClasses().Create(ctx, &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{
			Name:        defaultClass,
			Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": "true"},
		},
		Provisioner: provisioner,
	}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create storage class %s: %w", defaultClass, err)
	}
	return nil
}

// Volumes makes an empty PersistentVolume for each claim of its classes, and
// removes it with the claim. Kubernetes' own controller does the binding.
type Volumes struct {
	client  kubernetes.Interface
	claims  corelisters.PersistentVolumeClaimLister
	volumes corelisters.PersistentVolumeLister
	classes storagelisters.StorageClassLister
	queue   *queue.Queue[cache.ObjectName]
}

// NewVolumes registers its informers, which the caller then starts.
func NewVolumes(ctx context.Context, client kubernetes.Interface, factory informers.SharedInformerFactory) (*Volumes, error) {
	claims, volumes := factory.Core().V1().PersistentVolumeClaims(), factory.Core().V1().PersistentVolumes()
	v := &Volumes{
		client: client, claims: claims.Lister(), volumes: volumes.Lister(),
		classes: factory.Storage().V1().StorageClasses().Lister(),
		queue:   queue.New(ctx, queue.Options[cache.ObjectName]{Name: "simulated-volume", MaxRetryDelay: renewEvery}),
	}
	if err := errors.Join(onChange(claims.Informer(), enqueue(v.queue)), onChange(volumes.Informer(), enqueue(v.queue))); err != nil {
		return nil, fmt.Errorf("watch claims and volumes: %w", err)
	}
	return v, nil
}

// Run provides volumes until ctx ends.
func (v *Volumes) Run(ctx context.Context) {
	v.queue.Run(ctx, 1, func(ctx context.Context, name cache.ObjectName, _ queue.Priority) (time.Duration, error) {
		if name.Namespace == "" {
			return 0, v.reclaim(ctx, name.Name)
		}
		return 0, v.provide(ctx, name)
	})
}

func (v *Volumes) provide(ctx context.Context, name cache.ObjectName) error {
	claim, err := v.claims.PersistentVolumeClaims(name.Namespace).Get(name.Name)
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	// The binder sets the annotation once no existing volume fits and any wait for a consumer is over.
	if claim.Annotations[volumehelpers.AnnStorageProvisioner] != provisioner || claim.Spec.VolumeName != "" || claim.DeletionTimestamp != nil {
		return nil
	}
	class, err := v.classes.Get(volumehelpers.GetPersistentVolumeClaimClass(claim))
	if err != nil {
		return err
	}
	_, err = v.client.CoreV1().PersistentVolumes().Create(ctx, volumeFor(claim, class), metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create volume: %w", err)
	}
	return nil
}

func volumeFor(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) *corev1.PersistentVolume {
	name := "pvc-" + string(claim.UID)
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{volumehelpers.AnnDynamicallyProvisioned: provisioner}},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:                      corev1.ResourceList{corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage()},
			AccessModes:                   claim.Spec.AccessModes,
			VolumeMode:                    claim.Spec.VolumeMode,
			VolumeAttributesClassName:     claim.Spec.VolumeAttributesClassName,
			StorageClassName:              class.Name,
			PersistentVolumeReclaimPolicy: *class.ReclaimPolicy,
			PersistentVolumeSource:        corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: provisioner, VolumeHandle: name}},
			ClaimRef: &corev1.ObjectReference{
				APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID,
			},
		},
	}
}

func (v *Volumes) reclaim(ctx context.Context, name string) error {
	volume, err := v.volumes.Get(name)
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	if volume.Annotations[volumehelpers.AnnDynamicallyProvisioned] != provisioner || volume.DeletionTimestamp != nil ||
		volume.Status.Phase != corev1.VolumeReleased || volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return nil
	}
	return v.client.CoreV1().PersistentVolumes().Delete(ctx, name, *metav1.NewRVDeletionPrecondition(volume.ResourceVersion))
}
