package e2e

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/storage"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// The fixture is a hub of format 1 with four sandboxes, which its make.sh describes. Never make it again.
func TestAnUpgradeFromFormat1ChangesNothingInAnyMember(t *testing.T) {
	t.Parallel()
	const fixture = "testdata/format-1/fleet/"
	recorded, err := os.ReadFile(fixture + "members.txt")
	require.NoError(t, err)
	before := strings.Split(strings.TrimSpace(string(recorded)), "\n")

	f := fleet.Start(t, embed.Options{DataDir: unpackDataDir(t, fixture+"data.tar.gz"), UnreadyAfter: fleet.Patience})
	a := app{spot{t, f.Client, "shop"}, f}
	editObject(spot{t, f.Client, "default"}, "member-3", func(c *infrav1.KinkCluster) { c.Spec.Stopped = false })
	awaitReadiness(t, f, "member-3", true)

	// The second round starts from what the upgraded hub has stored.
	for round := range 2 {
		if round > 0 {
			f.Restart(t)
		}
		a.awaitView("status", `shop/cache.*member-4.*before the hub was upgraded`, `member-2 no longer matches`)
		// A new object shows that this run of the hub has reached every member.
		probe := newApp(t, f)
		probe.apply(explainPolicy("schedulingMode: Duplicate"), appConfigMap("probe", "1"))
		awaitObject(probe.spot, "probe-configmaps", hasEntries("member-1=OK member-2=OK member-3=OK member-4=OK"))
		for _, name := range []string{"web-deployments.apps", "cache-deployments.apps", "db-statefulsets.apps", "running-jobs.batch", "login-secrets", "licence-secrets", "settings-configmaps"} {
			awaitObject(a.spot, name, hasEntries("member-1=OK member-2=OK member-3=OK"))
		}
		awaitObject(spot{t, f.Client, "books"}, "catalogue-deployments.apps", hasEntries("member-2=OK"))
		assert.Equal(t, before, upgradedContents(t, f))
	}
	var members corev1alpha1.FederatedClusterList
	require.NoError(t, f.Client.List(t.Context(), &members))
	for _, member := range members.Items {
		assert.True(t, member.IsJoined() && !member.IsPaused(), "%s: %+v", member.Name, member.Status.Conditions)
	}

	checkUpgradedCopies(a)

	a.viewCommand("rebalance", "--policy", "everywhere").Must(t)
	awaitObject(a.in(4), "cache", isRolledOut)
	awaitObject[corev1.Secret](a.in(4), "licence")
	awaitAbsent[appsv1.StatefulSet](a.in(2), "db")
	assert.Nil(t, awaitObject[corev1.PersistentVolumeClaim](a.in(2), "data-db-0").DeletionTimestamp)
}

// checkUpgradedCopies edits objects whose copies have no record of the fields that were sent.
func checkUpgradedCopies(a app) {
	t, member := a.t, a.in(1)
	member.patchAs(operator, awaitObject[corev1.Secret](member, "licence"), `{stringData: {own: made-here}}`)
	editObject(a.spot, "licence", func(s *corev1.Secret) { s.Data = map[string][]byte{"next": []byte("example")} })
	awaitObject(member, "licence", func(c *assert.CollectT, s *corev1.Secret) {
		assert.Equal(c, map[string][]byte{"next": []byte("example"), "own": []byte("made-here")}, s.Data)
	})

	template := awaitObject[appsv1.Deployment](member, "cache").Spec.Template
	editObject(a.spot, "cache", func(d *appsv1.Deployment) { d.Spec.MinReadySeconds = 1 })
	edited := awaitObject(member, "cache", func(c *assert.CollectT, d *appsv1.Deployment) { assert.EqualValues(c, 1, d.Spec.MinReadySeconds) })
	assert.Equal(t, template, edited.Spec.Template, "its pods would restart")

	editObject(a.spot, "web", func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].EnvFrom = nil })
	awaitObject(member, "web", func(c *assert.CollectT, d *appsv1.Deployment) {
		assert.Empty(c, d.Spec.Template.Spec.Containers[0].EnvFrom)
	})

	member.patchAs("kubectl-edit", awaitObject[corev1.Service](member, "web"), `{spec: {externalIPs: [192.0.2.7], selector: {app: other}}}`)
	awaitObject(member, "web", func(c *assert.CollectT, s *corev1.Service) {
		assert.Equal(c, map[string]string{"app": "web"}, s.Spec.Selector)
		assert.Empty(c, s.Spec.ExternalIPs)
	})
}

// upgradedContents lists what the members hold, as the fixture's members.txt does.
func upgradedContents(t *testing.T, f *fleet.Fleet) (lines []string) {
	t.Helper()
	apps, core := appsv1.SchemeGroupVersion.WithKind, corev1.SchemeGroupVersion.WithKind
	kinds := []schema.GroupVersionKind{
		apps("Deployment"), apps("StatefulSet"), batchv1.SchemeGroupVersion.WithKind("Job"),
		core("Pod"), core("PersistentVolumeClaim"), core("Service"), core("Secret"), core("ConfigMap"),
	}
	for _, member := range []string{"member-1", "member-2", "member-3", "member-4"} {
		for _, kind := range kinds {
			for _, namespace := range []string{"shop", "books"} {
				var list metav1.PartialObjectMetadataList
				list.SetGroupVersionKind(kind)
				require.NoError(t, f.Member(t, member).List(t.Context(), &list, client.InNamespace(namespace)))
				for _, object := range list.Items {
					assert.Nil(t, object.DeletionTimestamp, "%s %s in %s", kind.Kind, object.Name, member)
					lines = append(lines, fmt.Sprintf("%s %s %s/%s %s %d", member, kind.Kind, namespace, object.Name, object.UID, object.Generation))
				}
			}
		}
	}
	slices.Sort(lines)
	return lines
}

// unpackDataDir returns a data directory with an archive's files, in which the hub will make new keys.
func unpackDataDir(t *testing.T, archive string) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, storage.Keys), 0o700))
	file, err := os.Open(archive)
	require.NoError(t, err)
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	require.NoError(t, err)
	reader := tar.NewReader(unzipped)
	for header, err := reader.Next(); !errors.Is(err, io.EOF); header, err = reader.Next() {
		require.NoError(t, err)
		content, err := io.ReadAll(reader)
		require.NoError(t, err)
		path := filepath.Join(dir, header.Name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, content, 0o600))
	}
	return dir
}
