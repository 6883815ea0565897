package sandbox

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/capi"
	"github.com/flotilla-sh/flotilla/server/pki"
	"github.com/flotilla-sh/flotilla/test/seed"
)

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	var object T
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), &object))
	return &object
}

func TestBinding(t *testing.T) {
	const oslo, lima = `{metadata: {name: oslo-infra, labels: {cluster.x-k8s.io/cluster-name: oslo}}}`, `{metadata: {name: lima}}`
	const both, wantsOslo = "[" + oslo + "," + lima + "]", `metadata: {labels: {cluster.x-k8s.io/cluster-name: oslo}}`
	tests := map[string]struct{ machine, machineOf, clusters, want string }{
		"the only cluster":                    {machine: `{}`, clusters: "[" + lima + "]", want: "lima"},
		"no guess among several":              {machine: `{}`, clusters: both},
		"the label names the cluster name":    {machine: wantsOslo, clusters: both, want: "oslo-infra"},
		"a label that matches nothing":        {machine: wantsOslo, clusters: "[" + lima + "]"},
		"a cluster name that two have":        {machine: wantsOslo, clusters: "[" + oslo + ",{metadata: {name: oslo}}]"},
		"the Machine's cluster":               {machine: `{}`, machineOf: "lima", clusters: both, want: "lima"},
		"the label before the Machine":        {machine: wantsOslo, machineOf: "lima", clusters: both, want: "oslo-infra"},
		"what is recorded before all":         {machine: wantsOslo + "\nstatus: {kinkCluster: lima}", clusters: both, want: "lima"},
		"and even when that cluster has gone": {machine: "status: {kinkCluster: lima}", clusters: "[" + oslo + "]"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			var owner *capi.Object
			if tt.machineOf != "" {
				owner = &capi.Object{Spec: capi.Spec{ClusterName: tt.machineOf}}
			}
			b := bindingOf(parse[infrav1.KinkMachine](t, tt.machine), owner, *parse[[]*infrav1.KinkCluster](t, tt.clusters), nil)
			if tt.want == "" {
				assert.Nil(t, b.cluster)
				assert.Equal(t, "ClusterNotFound", b.blocker.reason)
			} else {
				require.Nil(t, b.blocker)
				assert.Equal(t, tt.want, b.cluster.Name)
			}
		})
	}
}

func TestCapacityFallsBackForEachResource(t *testing.T) {
	got := map[corev1.ResourceName]string{}
	for name, quantity := range capacityOf(parse[infrav1.KinkMachineSpec](t,
		`{capacity: {cpu: 1500100u}, resources: {limits: {cpu: 2, memory: 2Gi}, requests: {memory: 1Gi, pods: 7}}}`)) {
		got[name] = quantity.String()
	}
	assert.Equal(t, map[corev1.ResourceName]string{"cpu": "1501m", "memory": "2Gi", "pods": "7", "ephemeral-storage": "100Gi"}, got)
}

func TestValidation(t *testing.T) {
	tests := map[string]struct{ cluster, machine, old, cause string }{
		"a full cluster":            {cluster: `{podCIDR: 10.1.0.0/16, controlPlaneEndpoint: {host: "::1"}, machineGroups: [{name: a, replicas: 256}]}`},
		"filling in":                {cluster: `{podCIDR: 10.1.0.0/16, memberName: a}`, old: `{}`},
		"a new port":                {cluster: `{controlPlaneEndpoint: {port: 2}}`, old: `{controlPlaneEndpoint: {port: 1}}`},
		"a new range":               {cluster: `{podCIDR: 10.1.0.0/16}`, old: `{podCIDR: 10.2.0.0/16}`, cause: "spec.podCIDR"},
		"a new member name":         {cluster: `{memberName: a}`, old: `{memberName: b}`, cause: "spec.memberName"},
		"a late template":           {cluster: `{templateName: a}`, old: `{}`, cause: "spec.templateName"},
		"a range too large":         {cluster: `{serviceCIDR: 10.0.0.0/8}`, cause: "spec.serviceCIDR"},
		"a URL for a host":          {cluster: `{controlPlaneEndpoint: {host: "https://a"}}`, cause: "spec.controlPlaneEndpoint.host"},
		"a group name with a dot":   {cluster: `{machineGroups: [{name: a.b}]}`, cause: "spec.machineGroups[0].name"},
		"more nodes than can fit":   {cluster: `{machineGroups: [{name: a, replicas: 256}, {name: b}]}`, cause: "at most 256"},
		"a full machine":            {machine: `{capacity: {pods: 250}, zone: a, taints: [{key: a, effect: NoExecute}, {key: a, effect: NoSchedule}]}`},
		"too many pods":             {machine: `{resources: {limits: {pods: 251}}}`, cause: "at most 250"},
		"negative capacity":         {machine: `{capacity: {cpu: -1}}`, cause: "negative"},
		"a new provider ID":         {machine: `{providerID: a}`, old: `{providerID: b}`, cause: "spec.providerID"},
		"a zone that is no label":   {machine: `{zone: "a b"}`, cause: "spec.zone"},
		"an unknown effect":         {machine: `{taints: [{key: a, effect: Never}]}`, cause: "spec.taints[0].effect"},
		"a taint twice":             {machine: `{taints: [{key: a, effect: NoExecute}, {key: a, value: b, effect: NoExecute}]}`, cause: "Duplicate"},
		"one of Kubernetes' taints": {machine: `{taints: [{key: node.kubernetes.io/not-ready, effect: NoSchedule}]}`, cause: "spec.stopped"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			var found validator
			old := "null"
			if tt.old != "" {
				old = "spec: " + tt.old
			}
			if tt.cluster != "" {
				found.cluster(parse[infrav1.KinkCluster](t, "spec: "+tt.cluster), *parse[*infrav1.KinkCluster](t, old), field.NewPath("spec"))
			} else {
				found.machine(parse[infrav1.KinkMachine](t, "spec: "+tt.machine), *parse[*infrav1.KinkMachine](t, old), field.NewPath("spec"))
			}
			if tt.cause == "" {
				assert.Empty(t, found.errs)
			} else {
				assert.ErrorContains(t, found.errs.ToAggregate(), tt.cause)
			}
		})
	}
}

func TestMirroredLabels(t *testing.T) {
	member := &metav1.ObjectMeta{Labels: map[string]string{"theirs": "x"}}
	copyLabels(member, map[string]string{"dropped": "1", "edited": "1"})
	copyLabels(member, map[string]string{"edited": "2", "app.kubernetes.io/instance": "fleet", "kustomize.toolkit.fluxcd.io/name": "fleet"})
	assert.Equal(t, map[string]string{"theirs": "x", "edited": "2"}, member.Labels)
}

func TestDerivedNamesAreValidAndDistinct(t *testing.T) {
	seed.Check(t, func(t *rapid.T) {
		stem := strings.Repeat(rapid.SampledFrom([]string{"ab", "a.", "a-"}).Draw(t, "piece"), rapid.IntRange(0, 126).Draw(t, "length"))
		suffix := rapid.SampledFrom([]string{"-kubeconfig", "-node-10"}).Draw(t, "suffix")
		a, b := stem+"a", stem+"b"
		require.Empty(t, validation.IsDNS1123Subdomain(objectName(a, suffix)))
		require.Empty(t, validation.IsValidLabelValue(labelValue(a)))
		require.NotEqual(t, objectName(a, suffix), objectName(b, suffix))
		require.NotEqual(t, labelValue(a), labelValue(b))
		require.Equal(t, labelValue(a), labelValue(labelValue(a)))
	})
}

func TestACertificateIsRenewedAtHalfItsLifeOrWhenItIsNoGood(t *testing.T) {
	ours, err := pki.Open(t.TempDir())
	require.NoError(t, err)
	theirs, err := pki.Open(t.TempDir())
	require.NoError(t, err)
	issued, err := currentCertificate(ours, "admin", pki.KeyPair{}, time.Now())
	require.NoError(t, err)

	kept := func(authority *pki.Authority, have pki.KeyPair, days time.Duration) bool {
		got, err := currentCertificate(authority, "admin", have, time.Now().Add(days*24*time.Hour))
		require.NoError(t, err)
		return string(got.CertPEM) == string(have.CertPEM)
	}
	assert.True(t, kept(ours, issued, 182))
	assert.False(t, kept(ours, issued, 183))
	assert.False(t, kept(theirs, issued, 0))
	assert.False(t, kept(ours, pki.KeyPair{CertPEM: issued.CertPEM}, 0))
}
