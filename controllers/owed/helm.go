package owed

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Helm stores each revision of a release in one record, a Secret or a ConfigMap, with these labels and this key.
const (
	recordPrefix = "sh.helm.release.v1."
	recordKey    = "release"

	ownerLabel, nameLabel, statusLabel, versionLabel = "owner", "name", "status", "version"

	pendingPrefix      = "pending-"
	statusDeployed     = "deployed"
	statusFailed       = "failed"
	statusUninstalling = "uninstalling"
	statusUninstalled  = "uninstalled"

	// maxRecordBytes bounds a record once it is decompressed.
	maxRecordBytes = 64 << 20
)

var recordKinds = []schema.GroupKind{resource.SecretKind, resource.ConfigMapKind}

// recordsIn stands for all of a namespace's records, as what a pass has read.
func recordsIn(namespace string) resource.Ref {
	return resource.Ref{Namespace: namespace, Name: recordPrefix}
}

// releaseRecord is what the hub reads of a record. It leaves out the chart and its values, which may be secret.
type releaseRecord struct {
	Name      string `json:"-"`
	Namespace string `json:"-"`
	Version   int64  `json:"-"`
	Info      struct {
		// FirstDeployed is carried over by upgrades and rollbacks, and is new after each install.
		FirstDeployed string `json:"first_deployed"`
		Status        string `json:"status"`
	} `json:"info"`
	Hooks []hook `json:"hooks"`
}

type hook struct {
	Name     string   `json:"name"`
	Kind     string   `json:"kind"`
	Manifest string   `json:"manifest"`
	Events   []string `json:"events"`
	LastRun  struct {
		Phase string `json:"phase"`
	} `json:"last_run"`
}

// isUninstalled reports whether one installation of a release has ended, given the latest revision of that name, or nil.
func isUninstalled(release fleetv1alpha1.Release, latest *releaseRecord) bool {
	switch {
	case latest == nil || latest.Info.Status == statusUninstalled:
		return true
	case latest.Info.Status == statusUninstalling:
		// Helm deletes nothing until its pre-delete hooks have succeeded, and stops if one fails.
		return !slices.ContainsFunc(latest.Hooks, func(h hook) bool {
			return slices.Contains(h.Events, "pre-delete") && h.LastRun.Phase != "" && h.LastRun.Phase != "Succeeded"
		})
	}
	return release.Installed != "" && latest.Info.FirstDeployed != "" && release.Installed != latest.Info.FirstDeployed
}

// hasHook reports whether a Job is one of a revision's hooks.
func (r *releaseRecord) hasHook(job metav1.Object) bool {
	return slices.ContainsFunc(r.Hooks, func(h hook) bool {
		var head metav1.PartialObjectMetadata
		if h.Kind != resource.JobKind.Kind || yaml.Unmarshal([]byte(h.Manifest), &head) != nil {
			return false
		}
		named := h.Name == job.GetName() || h.Name == "" && head.GenerateName != "" && head.GenerateName == job.GetGenerateName()
		return named && cmp.Or(head.Namespace, r.Namespace) == job.GetNamespace()
	})
}

// findOrigin looks for the release of a Job. Helm names that on what it installs, but not on hooks.
func findOrigin(ctx context.Context, hub client.Reader, job metav1.Object) (origin, error) {
	annotations := job.GetAnnotations()
	if annotations[resource.HelmHookAnnotation] == "" {
		namespace, name := annotations[resource.HelmReleaseNamespaceAnnotation], annotations[resource.HelmReleaseNameAnnotation]
		if namespace == "" || name == "" {
			return originOf(job, nil), nil
		}
		latest, err := latestRevision(ctx, hub, namespace, name)
		return originOf(job, latest), err
	}

	records, err := latestRecords(ctx, hub, "")
	if err != nil {
		return origin{}, err
	}
	// A hook may be for another namespace than its release's. The releases that Helm is working on come first.
	var busy, near []metav1.PartialObjectMetadata
	for _, record := range records {
		if status := record.Labels[statusLabel]; strings.HasPrefix(status, pendingPrefix) || status == statusUninstalling {
			busy = append(busy, record)
		} else if record.Namespace == job.GetNamespace() {
			near = append(near, record)
		}
	}
	for _, record := range append(busy, near...) {
		r, err := readRecord(ctx, hub, record)
		if client.IgnoreNotFound(err) != nil {
			return origin{}, err
		}
		if err == nil && r.hasHook(job) {
			return originOf(job, r), nil
		}
	}
	return originOf(job, nil), nil
}

// latestRevision returns nil if a release has no record. It asks the API server, since a cache that lags would cancel Jobs.
func latestRevision(ctx context.Context, hub client.Reader, namespace, name string) (*releaseRecord, error) {
	records, err := latestRecords(ctx, hub, namespace)
	i := slices.IndexFunc(records, func(record metav1.PartialObjectMetadata) bool { return record.Labels[nameLabel] == name })
	if err != nil || i < 0 {
		return nil, err
	}
	r, err := readRecord(ctx, hub, records[i])
	if apierrors.IsNotFound(err) {
		return nil, apierrors.NewConflict(corev1.Resource(strings.ToLower(records[i].Kind)+"s"), records[i].Name, err)
	}
	return r, err
}

// statusOfVersion returns "" if one version of a release has no record.
func statusOfVersion(ctx context.Context, hub client.Reader, release fleetv1alpha1.Release, version int64) (string, error) {
	key := types.NamespacedName{Namespace: release.Namespace, Name: fmt.Sprintf("%s%s.v%d", recordPrefix, release.Name, version)}
	for _, kind := range recordKinds {
		var record metav1.PartialObjectMetadata
		record.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(kind.Kind))
		if err := hub.Get(ctx, key, &record); err == nil {
			return record.Labels[statusLabel], nil
		} else if !apierrors.IsNotFound(err) {
			return "", fmt.Errorf("read Helm's record %s: %w", key.Name, err)
		}
	}
	return "", nil
}

// Releasing reports whether Helm is installing, upgrading or rolling back a release of a namespace.
func Releasing(ctx context.Context, hub client.Reader, namespace string) (bool, error) {
	records, err := latestRecords(ctx, hub, namespace)
	return slices.ContainsFunc(records, func(record metav1.PartialObjectMetadata) bool {
		return strings.HasPrefix(record.Labels[statusLabel], pendingPrefix)
	}), err
}

// latestRecords returns the latest record of each release in a namespace, or in all, sorted by name.
func latestRecords(ctx context.Context, hub client.Reader, namespace string) ([]metav1.PartialObjectMetadata, error) {
	version := func(record metav1.PartialObjectMetadata) int {
		number, _ := strconv.Atoi(record.Labels[versionLabel]) // One without a number is the oldest.
		return number
	}
	latest := map[types.NamespacedName]metav1.PartialObjectMetadata{}
	for _, kind := range recordKinds {
		var list metav1.PartialObjectMetadataList
		list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(kind.Kind + "List"))
		if err := hub.List(ctx, &list, client.InNamespace(namespace), client.MatchingLabels{ownerLabel: "helm"}); err != nil {
			return nil, fmt.Errorf("list Helm's records: %w", err)
		}
		for _, record := range list.Items {
			release := types.NamespacedName{Namespace: record.Namespace, Name: record.Labels[nameLabel]}
			if record.Kind = kind.Kind; strings.HasPrefix(record.Name, recordPrefix) && version(record) >= version(latest[release]) {
				latest[release] = record
			}
		}
	}
	return slices.SortedFunc(maps.Values(latest), func(a, b metav1.PartialObjectMetadata) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}), nil
}

// readRecord returns only what the labels say of a record that cannot be decoded.
func readRecord(ctx context.Context, hub client.Reader, record metav1.PartialObjectMetadata) (*releaseRecord, error) {
	var secret corev1.Secret
	var configMap corev1.ConfigMap
	var whole client.Object = &secret
	if record.Kind == resource.ConfigMapKind.Kind {
		whole = &configMap
	}
	if err := hub.Get(ctx, client.ObjectKeyFromObject(&record), whole); err != nil {
		return nil, fmt.Errorf("read Helm's record %s: %w", record.Name, err)
	}
	r := decodeRecord(cmp.Or(string(secret.Data[recordKey]), configMap.Data[recordKey]))
	r.Namespace, r.Name, r.Info.Status = record.Namespace, record.Labels[nameLabel], cmp.Or(r.Info.Status, whole.GetLabels()[statusLabel])
	r.Version, _ = strconv.ParseInt(record.Labels[versionLabel], 10, 64) // One without a number has version 0.
	return &r, nil
}

// decodeRecord reads JSON in base64, which may be compressed. It returns no error, since one could quote the record.
func decodeRecord(text string) (r releaseRecord) {
	raw, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return releaseRecord{}
	}
	var content io.Reader = bytes.NewReader(raw)
	if unzipped, err := gzip.NewReader(bytes.NewReader(raw)); err == nil {
		content = unzipped
	}
	if json.NewDecoder(io.LimitReader(content, maxRecordBytes)).Decode(&r) != nil {
		return releaseRecord{}
	}
	return r
}
