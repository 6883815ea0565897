package capi_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/flotilla-sh/flotilla/controllers/sandbox/capi"
)

var clusters = capi.Clusters{
	{ObjectMeta: metav1.ObjectMeta{Name: "referring"}, Spec: capi.Spec{InfrastructureRef: capi.Reference{Kind: "KinkCluster", Name: "infra"}}},
	{ObjectMeta: metav1.ObjectMeta{Name: "paused"}, Spec: capi.Spec{Paused: true, InfrastructureRef: capi.Reference{Kind: "DockerCluster", Name: "alone"}}},
}

func TestClusterName(t *testing.T) {
	owner := []metav1.OwnerReference{{APIVersion: "cluster.x-k8s.io/v1beta2", Kind: "Cluster", Name: "owning"}}
	for want, object := range map[string]*metav1.ObjectMeta{
		"labelled":  {Name: "infra", OwnerReferences: owner, Labels: map[string]string{"cluster.x-k8s.io/cluster-name": "labelled"}},
		"owning":    {Name: "infra", OwnerReferences: owner},
		"referring": {Name: "infra"},
		"alone":     {Name: "alone", OwnerReferences: []metav1.OwnerReference{{APIVersion: "postgresql.cnpg.io/v1", Kind: "Cluster", Name: "database"}}},
	} {
		assert.Equal(t, want, clusters.NameOf(object))
	}
}

func TestPauses(t *testing.T) {
	assert.True(t, clusters.Pauses(&metav1.ObjectMeta{}, "paused"))
	assert.True(t, clusters.Pauses(&metav1.ObjectMeta{Annotations: map[string]string{"cluster.x-k8s.io/paused": ""}}, "referring"))
	assert.False(t, clusters.Pauses(&metav1.ObjectMeta{}, "referring"))
}
