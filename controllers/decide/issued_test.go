package decide_test

import (
	"cmp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func TestWhatIsValidInOneClusterIsNotSent(t *testing.T) {
	const (
		token   = `apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, `
		account = `apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}`
		slice   = `apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: db}, `
	)
	// A case without a template is sent as it is.
	for name, tt := range map[string]struct{ source, template, withheld string }{
		"a token": {
			token + `data: {token: YQ==, ca.crt: YQ==, namespace: YQ==}, metadata: {name: a, labels: {kubernetes.io/legacy-token-last-used: "2026-01-01"},
				annotations: {kubernetes.io/service-account.name: robot, kubernetes.io/service-account.uid: "1"}}`,
			token + `metadata: {name: a, annotations: {kubernetes.io/service-account.name: robot}}`,
			"data.ca.crt data.namespace data.token metadata.annotations.kubernetes.io/service-account.uid metadata.labels.kubernetes.io/legacy-token-last-used",
		},
		"a user's key beside a token": {token + `metadata: {name: a}, data: {token: YQ==, extra: YQ==}`, token + `metadata: {name: a}, data: {extra: YQ==}`, "data.token"},
		"a request for a token":       {source: token + `metadata: {name: a, annotations: {kubernetes.io/service-account.name: robot}}`},
		"an Opaque Secret":            {source: `apiVersion: v1, kind: Secret, type: Opaque, metadata: {name: a}, data: {token: YQ==, ca.crt: YQ==}`},
		"a generated token's name":    {account + `, secrets: [{name: robot-token-x7k2p}]`, account, "secrets"},
		"a listed Secret's UID": {
			account + `, secrets: [{name: robot-token-x7k2p}, {name: admin, uid: "1", resourceVersion: "2"}]`, account + `, secrets: [{name: admin}]`,
			"secrets secrets.resourceVersion secrets.uid",
		},
		"names that a person chose": {source: account + `, secrets: [{name: robot}, {name: robot-token}, {name: robot-token-admin}, {name: other-token-x7k2p}]`},
		"the root CA": {
			`apiVersion: v1, kind: ConfigMap, metadata: {name: kube-root-ca.crt}, data: {ca.crt: hub}`, `apiVersion: v1, kind: ConfigMap, metadata: {name: kube-root-ca.crt}`, "data.ca.crt",
		},
		"another CA": {source: `apiVersion: v1, kind: ConfigMap, metadata: {name: trust}, data: {ca.crt: ours}`},
		"a bound volume": {
			`apiVersion: v1, kind: PersistentVolume, metadata: {name: a, annotations: {pv.kubernetes.io/bound-by-controller: "yes"}},
				spec: {claimRef: {namespace: shop, name: data, uid: "1", resourceVersion: "2"}}`,
			`apiVersion: v1, kind: PersistentVolume, metadata: {name: a}, spec: {claimRef: {namespace: shop, name: data}}`,
			"metadata.annotations.pv.kubernetes.io/bound-by-controller spec.claimRef.resourceVersion spec.claimRef.uid",
		},
		"an empty claim reference": {source: `apiVersion: v1, kind: PersistentVolume, metadata: {name: a}, spec: {claimRef: {}}`},
		"a bound claim": {
			`apiVersion: v1, kind: PersistentVolumeClaim, spec: {volumeName: a},
				metadata: {name: data, annotations: {pv.kubernetes.io/bind-completed: "yes", volume.kubernetes.io/selected-node: one, team: shop}}`,
			`apiVersion: v1, kind: PersistentVolumeClaim, spec: {volumeName: a}, metadata: {name: data, annotations: {team: shop}}`,
			"metadata.annotations.pv.kubernetes.io/bind-completed metadata.annotations.volume.kubernetes.io/selected-node",
		},
		"the targets of a slice": {
			slice + `endpoints: [{addresses: [10.0.0.1]}, {targetRef: {kind: Pod, name: a, uid: "1"}}, {targetRef: {uid: "2"}}]`,
			slice + `endpoints: [{addresses: [10.0.0.1]}, {targetRef: {kind: Pod, name: a}}, {}]`, "endpoints.targetRef.uid",
		},
		"the targets of Endpoints": {
			`apiVersion: v1, kind: Endpoints, metadata: {name: db}, subsets: [{addresses: [{targetRef: {name: a, uid: "1"}}], notReadyAddresses: [{targetRef: {name: b, uid: "2"}}]}]`,
			`apiVersion: v1, kind: Endpoints, metadata: {name: db}, subsets: [{addresses: [{targetRef: {name: a}}], notReadyAddresses: [{targetRef: {name: b}}]}]`,
			"subsets.addresses.targetRef.uid subsets.notReadyAddresses.targetRef.uid",
		},
		"a bound snapshot": {
			`apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent, metadata: {name: a}, spec: {volumeSnapshotRef: {name: b, uid: "1"}}`,
			`apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent, metadata: {name: a}, spec: {volumeSnapshotRef: {name: b}}`, "spec.volumeSnapshotRef.uid",
		},
		"an object's own UID, and no other value": {
			`apiVersion: example.com/v1, kind: Widget, metadata: {name: a, uid: own, labels: {id: own}, annotations: {id: own, tenant: other}}, spec: {uid: other}`,
			`apiVersion: example.com/v1, kind: Widget, metadata: {name: a, annotations: {tenant: other}}, spec: {uid: other}`, "metadata.annotations.id metadata.labels.id",
		},
		"a Job's generated labels, which nobody expects to travel": {
			`apiVersion: batch/v1, kind: Job, metadata: {name: a, uid: own, labels: {controller-uid: own, job-name: a}},
				spec: {selector: {matchLabels: {controller-uid: own}}, template: {metadata: {labels: {batch.kubernetes.io/controller-uid: own, job-name: a}}}}`,
			`apiVersion: batch/v1, kind: Job, metadata: {name: a, labels: {job-name: a}}, spec: {template: {metadata: {labels: {job-name: a}}}}`, "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			source := object(t, "{"+tt.source+"}")
			assert.Equal(t, object(t, "{"+cmp.Or(tt.template, tt.source)+"}"), decide.Template(source))
			assert.Equal(t, tt.withheld, strings.Join(decide.Withheld(source), " "))
			assert.Equal(t, object(t, "{"+tt.source+"}"), source, "the source must stay as it is")
		})
	}
}

func TestACopyKeepsTheTokenOrBindingThatItWasOnceSent(t *testing.T) {
	for name, manifest := range map[string]string{
		"a token": `apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, data: {token: YQ==, ca.crt: YQ==},
			metadata: {annotations: {kubernetes.io/service-account.name: robot, kubernetes.io/service-account.uid: "1"}}`,
		"a volume": `apiVersion: v1, kind: PersistentVolume, spec: {claimRef: {namespace: shop, name: data, uid: "1", resourceVersion: "2"}}`,
		"a claim":  `apiVersion: v1, kind: PersistentVolumeClaim, metadata: {annotations: {pv.kubernetes.io/bind-completed: "yes"}}, spec: {volumeName: a}`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "{"+manifest+"}")
			s.deliver()
			unrecorded(s)
			restarted(s)
			before, whole := s.live.DeepCopy(), s.source

			s.source = decide.Template(whole)
			for _, edit := range []string{"one", "two"} {
				s.source.SetLabels(map[string]string{"edit": edit})
				reverts, _ := s.deliver()
				assert.Empty(t, reverts)
				assert.Equal(t, edit, s.live.GetLabels()["edit"])
				assert.Equal(t, []any{before.Object["data"], before.Object["spec"]}, []any{s.live.Object["data"], s.live.Object["spec"]})
				for key, value := range whole.GetAnnotations() {
					assert.Equal(t, value, s.live.GetAnnotations()[key], key)
				}
			}
			_, wrote := s.deliver()
			assert.False(t, wrote, "it has come to rest")
		})
	}
}

func TestAVolumeThatIsReservedForAnotherClaimLosesTheUIDOfTheFirst(t *testing.T) {
	s := newSite(t, `{apiVersion: v1, kind: PersistentVolume, spec: {claimRef: {namespace: shop, name: first}}}`)
	s.deliver()
	by("kube-controller-manager", add("/spec/claimRef/uid", `"1"`), add("/spec/claimRef/resourceVersion", `"2"`))(s)
	s.deliver()
	assert.Equal(t, "1", resource.StringAt(s.live.Object, "spec", "claimRef", "uid"))

	onHub(set("/spec/claimRef/name", "second"))(s)
	s.deliver()
	assert.Equal(t, map[string]any{"namespace": "shop", "name": "second"}, resource.ObjectAt(s.live.Object, "spec", "claimRef"))
}
