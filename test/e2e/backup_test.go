package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/server/pki"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

func backupCommand(t *testing.T, verb, file, dir string) stock.Command {
	return stock.Command{Program: fleet.Binary(t), Args: []string{verb, file, "--data-dir", dir}, Env: []string{"FLOTILLA_DATASTORE="}}
}

func TestBackupOfARunningHubComesBackElsewhere(t *testing.T) {
	ctx, archive := t.Context(), filepath.Join(t.TempDir(), "hub.tar.gz")
	f := fleet.Start(t, embed.Options{Sandboxes: 1})
	oldClient, oldDir, namespace := f.Client, f.Options.DataDir, f.Namespace(t)
	f.Apply(t, namespace, `
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata: {name: everywhere}
spec: {schedulingMode: Duplicate}
`)
	deliver := func(name string) (source, delivered *corev1.ConfigMap) {
		source, delivered = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
			Name: name, Namespace: namespace, Labels: map[string]string{"kubeadmiral.io/propagation-policy-name": "everywhere"},
		}}, &corev1.ConfigMap{}
		require.NoError(t, oldClient.Create(ctx, source))
		fleet.Eventually(t, func(c *assert.CollectT) {
			assert.NoError(c, f.Member(t, "member-1").Get(ctx, client.ObjectKeyFromObject(source), delivered))
		})
		return source, delivered
	}
	before, beforeCopy := deliver("before")
	assert.Contains(t, backupCommand(t, "backup", archive, oldDir).Must(t), "the hub and 1 sandbox")
	after, _ := deliver("after")
	assert.Contains(t, backupCommand(t, "restore", archive, oldDir).Fails(t), "is in use by another flotilla")

	f.Options.DataDir = filepath.Join(t.TempDir(), "restored")
	assert.Contains(t, backupCommand(t, "restore", archive, f.Options.DataDir).Must(t), "Restored the hub and 1 sandbox")
	f.Restart(t)

	var got corev1.ConfigMap
	fleet.Eventually(t, func(c *assert.CollectT) {
		assert.NoError(c, oldClient.Get(ctx, client.ObjectKeyFromObject(before), &got), "the old credentials work")
	})
	assert.Equal(t, before.UID, got.UID)
	assert.True(t, apierrors.IsNotFound(oldClient.Get(ctx, client.ObjectKeyFromObject(after), &got)))

	oldWatch, err := oldClient.Watch(ctx, &corev1.ConfigMapList{}, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: after.ResourceVersion}})
	require.NoError(t, err)
	defer oldWatch.Stop()
	event := <-oldWatch.ResultChan()
	require.Equal(t, watch.Error, event.Type)
	assert.True(t, apierrors.IsResourceExpired(apierrors.FromObject(event.Object)), "a watcher from before lists again")

	deliver("restored")
	require.NoError(t, f.Member(t, "member-1").Get(ctx, client.ObjectKeyFromObject(before), &got))
	assert.Equal(t, beforeCopy.ObjectMeta, got.ObjectMeta, "the sandbox came back with its copy, which was not rewritten")
}

// The fixtures were written by the first version. Never make them again: add a format's own beside them.
func TestBackupsAndDataOfFormat1StillOpen(t *testing.T) {
	keys := filepath.Join(t.TempDir(), "pki")
	_, err := pki.Open(keys)
	require.NoError(t, err)

	for name, prepare := range map[string]func(t *testing.T, dir string){
		"data directory": func(t *testing.T, dir string) {
			require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/format-1/data")))
			require.NoError(t, os.CopyFS(filepath.Join(dir, "pki"), os.DirFS(keys)))
		},
		"backup": func(t *testing.T, dir string) {
			const keyless = "testdata/format-1/backup.tar.gz"
			assert.Contains(t, backupCommand(t, "restore", keyless, dir).Fails(t), "holds no keys")
			assert.Contains(t, backupCommand(t, "restore", backupWithKeys(t, keyless, keys, "ca.crt", "ca.key"), dir).Fails(t), "some are missing")
			backupCommand(t, "restore", backupWithKeys(t, keyless, keys, "ca.crt", "ca.key", "sa.key"), dir).Must(t)
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "hub")
			prepare(t, dir)
			hub, ctx := fleet.Start(t, embed.Options{DataDir: dir}).Client, t.Context()

			format, err := os.ReadFile(filepath.Join(dir, "format"))
			require.NoError(t, err)
			assert.Equal(t, "2\n", string(format))

			var settings corev1.ConfigMap
			require.NoError(t, hub.Get(ctx, client.ObjectKey{Namespace: "shop", Name: "settings"}, &settings))
			assert.Equal(t, map[string]string{"greeting": "second version"}, settings.Data)
			assert.NoError(t, hub.Delete(ctx, &settings))
			assert.True(t, apierrors.IsNotFound(hub.Get(ctx, client.ObjectKey{Namespace: "shop", Name: "deleted"}, &settings)))

			var checkout appsv1.Deployment
			require.NoError(t, hub.Get(ctx, client.ObjectKey{Namespace: "shop", Name: "checkout"}, &checkout))
			assert.EqualValues(t, 6, *checkout.Spec.Replicas)
			var policy corev1alpha1.PropagationPolicy
			require.NoError(t, hub.Get(ctx, client.ObjectKey{Namespace: "shop", Name: "storefront"}, &policy))
			assert.EqualValues(t, "Divide", policy.Spec.SchedulingMode)
		})
	}
}

// backupWithKeys returns a copy of archive that also holds the named files of keys.
func backupWithKeys(t *testing.T, archive, keys string, names ...string) string {
	original, err := os.ReadFile(archive)
	require.NoError(t, err)
	unzipped, err := gzip.NewReader(bytes.NewReader(original))
	require.NoError(t, err)

	var result bytes.Buffer
	zipped := gzip.NewWriter(&result)
	reader, writer := tar.NewReader(unzipped), tar.NewWriter(zipped)
	for header, err := reader.Next(); !errors.Is(err, io.EOF); header, err = reader.Next() {
		require.NoError(t, err)
		require.NoError(t, writer.WriteHeader(header))
		_, err = io.Copy(writer, reader)
		require.NoError(t, err)
	}
	for _, name := range names {
		key, err := os.ReadFile(filepath.Join(keys, name))
		require.NoError(t, err)
		require.NoError(t, writer.WriteHeader(&tar.Header{Name: "pki/" + name, Size: int64(len(key)), Mode: 0o600}))
		_, err = writer.Write(key)
		require.NoError(t, err)
	}
	require.NoError(t, errors.Join(writer.Close(), zipped.Close()))
	path := filepath.Join(t.TempDir(), "backup.tar.gz")
	require.NoError(t, os.WriteFile(path, result.Bytes(), 0o600))
	return path
}
