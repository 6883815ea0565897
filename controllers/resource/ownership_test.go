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

func TestProvided(t *testing.T) {
	const slice = `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {labels: {endpointslice.kubernetes.io/managed-by: `
	const serviceImport = `{apiVersion: multicluster.x-k8s.io/v1alpha1, kind: ServiceImport, metadata: `
	const attachment = `{apiVersion: k8s.cni.cncf.io/v1, kind: NetworkAttachmentDefinition, metadata: `
	const networkPolicy = `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: `
	const binding, ofMesh = `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: `, `{name: a, labels: {maistra.io/member-of: mesh}}}`
	openShift := &metav1.ObjectMeta{Annotations: map[string]string{"openshift.io/sa.scc.uid-range": "1000/10"}}
	for manifest, want := range map[string]struct{ anywhere, onOpenShift bool }{
		`{kind: ConfigMap, metadata: {name: a}}`:                                                    {},
		`{kind: ConfigMap, metadata: {name: kube-root-ca.crt}}`:                                     {true, true},
		`{kind: ConfigMap, metadata: {name: istio-ca-root-cert}}`:                                   {true, true},
		`{kind: Secret, metadata: {name: istio-ca-root-cert}}`:                                      {},
		`{kind: ConfigMap, metadata: {name: openshift-service-ca.crt}}`:                             {true, true},
		`{kind: Pod, metadata: {name: a, ownerReferences: [{name: b}]}}`:                            {},
		`{kind: ServiceAccount, metadata: {name: default}}`:                                         {true, true},
		`{kind: ServiceAccount, metadata: {name: deployer}}`:                                        {false, true},
		`{kind: Secret, metadata: {name: a, annotations: {kubernetes.io/service-account.name: b}}}`: {true, true},
		slice + `endpointslicemirroring-controller.k8s.io}}}`:                                       {true, true},
		slice + `staff}}}`:                                  {},
		serviceImport + `{name: a}}`:                        {},
		`{kind: ConfigMap, metadata: {name: istio-ca-crl}}`: {true, true},
		`{kind: ConfigMap, metadata: {name: renamed-root, labels: {istio.io/config: "true"}}}`: {true, true},
		`{kind: ConfigMap, metadata: {name: a, labels: {trust.cert-manager.io/bundle: a}}}`:    {true, true},
		`{kind: ConfigMap, metadata: {name: odh-trusted-ca-bundle}}`:                           {false, true},
		attachment + `{name: kuma-cni}}`:                                                       {true, true},
		attachment + `{name: linkerd-cni}}`:                                                    {true, true},
		attachment + `{name: storage}}`:                                                        {},
		attachment + ofMesh:                                                                    {true, true},
		networkPolicy + ofMesh:                                                                 {true, true},
		networkPolicy + `{name: a}}`:                                                           {},
		binding + ofMesh:                                                                       {true, true},
		`{kind: PersistentVolumeClaim, metadata: ` + ofMesh:                                    {},
		serviceImport + `{name: a, labels: {flotilla.sh/generated-by: b}}}`:                    {true, true},
	} {
		left := object(t, manifest)
		assert.Equal(t, want.anywhere, Provided(RefOf(left), left, &metav1.ObjectMeta{}), manifest)
		assert.Equal(t, want.onOpenShift, Provided(RefOf(left), left, openShift), manifest)
	}
}
