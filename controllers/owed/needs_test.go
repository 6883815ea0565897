package owed

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

const needsSettings = everywhere + `, needs: [{kind: ConfigMap, namespace: shop, name: settings}]`

var settingsRef = resource.Ref{GroupKind: resource.ConfigMapKind, Namespace: memory.Namespace, Name: "settings"}

func configMap(name, value string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {value: %q}}`, name, value)
}

func (s *shop) needs(job string) (names []string) {
	for _, need := range s.latest(job).Spec.Needs {
		if names = append(names, need.Name); need.Spec == nil {
			names[len(names)-1] += " (not kept)"
		}
	}
	return names
}

func TestAJobKeepsItsFollowersAndItsAccountsRights(t *testing.T) {
	inShop(t, func(s *shop) {
		const rbac, subjects = "apiVersion: rbac.authorization.k8s.io/v1", "subjects: [{kind: ServiceAccount, namespace: shop, name: runner}]"
		s.add(configMap("settings", "1"), everywhere+`, overrides: [{controller: sites, clusters: [
			{cluster: lima, patches: [{path: /data/value, value: for-lima}]}, {cluster: oslo, patches: [{path: /data/value, value: for-oslo}]}]}]`)
		s.add(configMap("only-lima", "1"), `placements: [{controller: follower, placement: [{cluster: lima}]}]`)
		s.add(configMap("unrelated", "1"), everywhere)
		s.add(`{apiVersion: v1, kind: Secret, metadata: {name: pull}}`, everywhere)
		s.add(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: runner}, imagePullSecrets: [{name: pull}]}`, everywhere)
		s.add(`{`+rbac+`, kind: Role, metadata: {name: edit-schema}}`, everywhere+`, needs: [{group: apiextensions.k8s.io, kind: CustomResourceDefinition, name: a.example}]`)
		s.add(job("migrate", "", "serviceAccountName: runner"), everywhere+`, needs: [
			{kind: ConfigMap, namespace: shop, name: only-lima, clusters: [lima]}, {kind: ConfigMap, namespace: shop, name: settings}]`)
		// Bindings may come after the Job, and a role may be one that every cluster has.
		s.add(`{`+rbac+`, kind: RoleBinding, metadata: {name: near}, roleRef: {kind: Role, name: edit-schema}, `+subjects+`}`, everywhere)
		s.add(`{`+rbac+`, kind: ClusterRoleBinding, metadata: {name: wide}, roleRef: {kind: ClusterRole, name: view}, `+subjects+`}`, everywhere)

		assert.Equal(t, []string{"settings", "pull", "runner", "wide", "edit-schema", "near"}, s.needs("migrate"))
		settings := s.latest("migrate").Spec.Needs[0].Spec
		assert.Equal(t, []string{"oslo"}, settings.Clusters())
		require.Len(t, settings.Overrides[0].Override, 1)
		assert.JSONEq(t, `"for-oslo"`, string(settings.Overrides[0].Override[0].Patches[0].Value.Raw))
	})
}

func TestNeedsAreKeptAsTheyWereAtTheJobsEnd(t *testing.T) {
	inShop(t, func(s *shop) {
		edit := func(from, to string) {
			memory.Edit(s.Cluster, "settings-configmap", func(f *corev1alpha1.FederatedObject) {
				f.Spec.Template.Raw = []byte(strings.Replace(string(f.Spec.Template.Raw), from, to, 1))
			})
			memory.Pass(time.Second)
		}
		s.add(configMap("settings", "first"), everywhere)
		s.add(configMap("brief", "1"), everywhere)
		s.add(job("migrate", "", "volumes: [{name: a, configMap: {name: brief}}]"), needsSettings)
		edit("first", "second")
		memory.Delete[corev1.ConfigMap](s.Cluster, "brief")
		memory.Delete[corev1alpha1.FederatedObject](s.Cluster, "brief-configmap")
		s.end("migrate", withoutOslo)
		edit("second", "third")

		assert.Equal(t, []string{"settings", "brief"}, s.needs("migrate"))
		assert.Contains(t, string(s.latest("migrate").Spec.Needs[0].Spec.Template.Raw), "second")
	})
}

func TestAnEndWaitsAWhileForFollowersToBeDecided(t *testing.T) {
	for _, decided := range []bool{true, false} {
		inShop(t, func(s *shop) {
			s.add(configMap("settings", "1"), "")
			s.add(migrate, needsSettings)
			stored, err := s.settle("migrate", withoutOslo)
			require.NoError(t, err)
			require.False(t, stored)

			var want []string
			if decided {
				s.decide(s.Catalog.Source(settingsRef), everywhere)
				want = []string{"settings"}
			} else {
				memory.Pass(followerWait)
			}
			s.end("migrate", withoutOslo)
			assert.Equal(t, want, s.needs("migrate"))
		})
	}
}

func TestTheLargestNeedsAreNamedButNotKept(t *testing.T) {
	inShop(t, func(s *shop) {
		var volumes []string
		for i, size := range []int{600 << 10, 900 << 10, 10, 500 << 10} {
			s.add(configMap(fmt.Sprint("part-", i), strings.Repeat("x", size)), everywhere)
			volumes = append(volumes, fmt.Sprintf("{name: v%d, configMap: {name: part-%[1]d}}", i))
		}
		s.missed("migrate", job("migrate", "", "volumes: ["+strings.Join(volumes, ", ")+"]"))
		assert.Equal(t, []string{"part-0", "part-1 (not kept)", "part-2", "part-3"}, s.needs("migrate"))
	})
}
