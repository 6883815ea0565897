package resource

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

func TestManagedBy(t *testing.T) {
	writtenBy := func(hubID string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Annotations: map[string]string{corev1alpha1.HubIDAnnotation: hubID}}
	}
	for name, tt := range map[string]struct {
		object metav1.ObjectMeta
		hubID  string
		want   bool
	}{
		"this hub's":                    {writtenBy("ours"), "ours", true},
		"another hub's":                 {writtenBy("theirs"), "ours", false},
		"nobody's":                      {metav1.ObjectMeta{}, "ours", false},
		"the managed label is no proof": {metav1.ObjectMeta{Labels: map[string]string{"kubeadmiral.io/managed": "true"}}, "ours", false},
		"a hub without an ID owns none": {writtenBy(""), "", false},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, tt.want, ManagedBy(&tt.object, tt.hubID)) })
	}
}

func TestIsUnmanaged(t *testing.T) {
	for manifest, want := range map[string]bool{
		`{kind: ConfigMap, metadata: {name: a}}`:                                                    true,
		`{kind: ConfigMap, metadata: {name: kube-root-ca.crt}}`:                                     false,
		`{kind: ConfigMap, metadata: {name: a, deletionTimestamp: "2020-01-01T00:00:00Z"}}`:         false,
		`{kind: Pod, metadata: {name: a, ownerReferences: [{name: b}]}}`:                            false,
		`{kind: ServiceAccount, metadata: {name: default}}`:                                         false,
		`{kind: Secret, metadata: {name: a}}`:                                                       true,
		`{kind: Secret, metadata: {name: a, annotations: {kubernetes.io/service-account.name: b}}}`: false,
		`{kind: EndpointSlice, metadata: {labels: {endpointslice.kubernetes.io/managed-by: b}}}`:    false,
		`{apiVersion: multicluster.x-k8s.io/v1alpha1, kind: ServiceImport, metadata: {name: a}}`:    false,
	} {
		left := object(t, manifest)
		assert.Equal(t, want, IsUnmanaged(RefOf(left), left), manifest)
	}
}
