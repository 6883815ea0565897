package decide_test

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/merge"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/seed"
	"github.com/flotilla-sh/flotilla/test/writers"
)

// change is something that happens to a site.
type change func(*site)

// In a patch, POD and APP stand for the paths of a Deployment's pod spec and its first container.
var shortPaths = strings.NewReplacer("POD", "/spec/template/spec", "APP", "/spec/template/spec/containers/0")

func add(path, value string) string {
	return fmt.Sprintf("{op: add, path: %q, value: %s}", shortPaths.Replace(path), value)
}
func set(path, value string) string { return strings.Replace(add(path, value), "add", "replace", 1) }
func remove(path string) string {
	return fmt.Sprintf("{op: remove, path: %q}", shortPaths.Replace(path))
}

func by(manager string, operations ...string) change {
	return func(s *site) { s.write(manager, patched(s.t, s.live, strings.Join(operations, ","))) }
}

func onHub(operations ...string) change {
	return func(s *site) { s.source = patched(s.t, s.source, strings.Join(operations, ",")) }
}

// injected is what a webhook does to the hub's last write. Admission runs after the managed fields are made.
func injected(operations ...string) change {
	return func(s *site) {
		s.live = patched(s.t, s.live, strings.Join(operations, ","))
		s.accepted = s.live.DeepCopy()
	}
}

// defaulted is what the API server adds to the hub's last write. Defaults come before the managed fields are made.
func defaulted(operations ...string) change {
	return func(s *site) {
		by(resource.FieldManager, operations...)(s)
		s.accepted = s.live.DeepCopy()
	}
}

// adopted makes the copy one that helm wrote as the source has it, and that the hub took over.
func adopted(s *site) {
	s.live, s.accepted, s.hash = nil, nil, ""
	s.write("helm", s.source)
	by(resource.FieldManager, add("/metadata/annotations", "{"+corev1alpha1.AdoptedAnnotation+`: "true"}`))(s)
	s.deliver()
}

func seen(s *site)      { s.deliver() }
func restarted(s *site) { s.accepted = nil }

// unrecorded makes the copy one that was written without a record.
func unrecorded(s *site) {
	unstructured.RemoveNestedField(s.live.Object, "metadata", "annotations", corev1alpha1.SentFieldsAnnotation)
	s.accepted = s.live.DeepCopy()
}

func retaining(paths string) change { return func(s *site) { s.retain = paths } }

func podTemplate(spec string) string {
	return `{apiVersion: apps/v1, kind: Deployment, spec: {template: {spec: ` + spec + `}}}`
}

func app(fields string) string { return podTemplate(`{containers: [{name: app, ` + fields + `}]}`) }

func TestTheHubOwnsWhatItSendsAndNothingElse(t *testing.T) {
	const operator, person = writers.Controller, writers.Person
	certificate := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte("ca")}))
	webhook := func(fields string) string {
		return `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, webhooks: [{name: a.example.com, ` + fields + `}]}`
	}
	restart := func(at string) string {
		return `{apiVersion: apps/v1, kind: Deployment, spec: {template: {metadata: {annotations: {kubectl.kubernetes.io/restartedAt: ` + at + `}}}}}`
	}
	const restartedAt = "/spec/template/metadata/annotations/kubectl.kubernetes.io~1restartedAt"
	const role, secret, widget = `apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole`, `apiVersion: v1, kind: Secret`, `apiVersion: example.com/v1, kind: Widget`

	tests := map[string]struct {
		source  string
		changes []change
		// want is the copy after one more delivery, without its metadata. It is the first source if empty.
		want    string
		reverts []merge.Revert
	}{
		"a changed field is put back": {
			source: app(`image: a`), changes: []change{by(operator, set("APP/image", "b"))},
			reverts: []merge.Revert{{Path: "spec.template.spec.containers.app.image", Manager: operator}},
		},
		"a removed field is put back": {
			source: app(`image: a`), changes: []change{by(operator, remove("APP/image")), restarted},
			reverts: []merge.Revert{{Path: "spec.template.spec.containers.app.image"}},
		},
		"a changed label is put back": {
			source: `{` + secret + `, metadata: {labels: {example.com/tier: a}}}`, changes: []change{by(operator, set("/metadata/labels/example.com~1tier", "b"))},
			reverts: []merge.Revert{{Path: "metadata.labels.example.com/tier", Manager: operator}},
		},
		"a person's addition is undone as one": {
			source: app(`image: a`), changes: []change{by(person, add("APP/livenessProbe", `{exec: {command: [ok]}, periodSeconds: 1}`))},
			reverts: []merge.Revert{{Path: "spec.template.spec.containers.app.livenessProbe", Manager: person, Added: true}},
		},
		"a person's change to a controller's addition is undone": {
			source:  app(`image: a`),
			changes: []change{by(operator, add("APP/env", `[{name: SITE, value: a}]`)), seen, by(person, set("APP/env/0/value", "b"))},
			want:    app(`image: a, env: [{name: SITE, value: a}]`),
			reverts: []merge.Revert{{Path: "spec.template.spec.containers.app.env.SITE.value", Manager: person}},
		},
		"an edit on the hub is no revert": {source: app(`image: a`), changes: []change{onHub(set("APP/image", "b"))}, want: app(`image: b`)},
		"what was injected stays, and in its place": {
			source: podTemplate(`{initContainers: [{name: a}], tolerations: [{key: a}]}`),
			changes: []change{
				injected(add("POD/initContainers/0", `{name: first}`), add("POD/initContainers/-", `{name: last}`), add("POD/tolerations/-", `{key: site}`)),
				restarted, onHub(add("POD/initContainers/-", `{name: b}`), remove("POD/tolerations")),
			},
			want: podTemplate(`{initContainers: [{name: first}, {name: a}, {name: b}, {name: last}], tolerations: [{key: site}]}`),
		},
		"a value that admission rewrote outlasts other edits": {
			source: app(`image: a`), changes: []change{injected(set("APP/image", "mirror/a")), onHub(add("APP/tty", "true")), seen, restarted},
			want: app(`image: mirror/a, tty: true`),
		},
		"but not its own": {
			source: app(`image: a`), changes: []change{injected(set("APP/image", "mirror/a")), onHub(set("APP/image", "b"))}, want: app(`image: b`),
		},
		"a field that the member dropped is no drift": {
			source: podTemplate(`{hostUsers: false}`), changes: []change{injected(remove("POD/hostUsers")), by(operator, add("POD/hostname", "a"))},
			want: podTemplate(`{hostname: a}`),
		},
		"a repeated word stays with its neighbours": {
			source:  app(`args: [-x, a, -x, b]`),
			changes: []change{by(operator, set("APP/args", `[-x, site, -x, a, -x, b]`)), onHub(set("APP/args", `[-x, a, -x, b, -x, c]`))},
			want:    app(`args: [-x, site, -x, a, -x, b, -x, c]`),
		},
		"a changed entry of an atomic list is not doubled": {
			source:  podTemplate(`{tolerations: [{key: a, value: a}, {key: b, value: b}]}`),
			changes: []change{by(operator, set("POD/tolerations", `[{key: site}, {key: a, value: a}, {key: b, value: c}]`)), restarted},
			want:    podTemplate(`{tolerations: [{key: site}, {key: a, value: a}, {key: b, value: b}]}`),
			reverts: []merge.Revert{{Path: "spec.template.spec.tolerations", Manager: operator}},
		},
		"an entry that the hub starts to send is not doubled": {
			source:  podTemplate(`{tolerations: [{key: a}]}`),
			changes: []change{by(operator, add("POD/tolerations/-", `{key: b}`)), onHub(set("POD/tolerations", `[{key: b}]`))},
			want:    podTemplate(`{tolerations: [{key: b}]}`),
		},
		"two mounts of one volume": {
			source:  app(`volumeMounts: [{name: v, mountPath: /a}]`),
			changes: []change{by(operator, add("APP/volumeMounts/0", `{name: v, mountPath: /site}`)), onHub(set("APP/volumeMounts/0/mountPath", "/b"))},
			want:    app(`volumeMounts: [{name: v, mountPath: /site}, {name: v, mountPath: /b}]`),
		},
		"a removed entry takes its additions along": {
			source:  podTemplate(`{containers: [{name: app}, {name: old}]}`),
			changes: []change{by(operator, add("POD/containers/1/tty", "true")), onHub(remove("POD/containers/1"))}, want: podTemplate(`{containers: [{name: app}]}`),
		},
		"a removed map leaves them": {
			source:  app(`resources: {limits: {cpu: "1"}}`),
			changes: []change{injected(add("APP/resources/limits/memory", "1Gi")), onHub(remove("APP/resources"))}, want: app(`resources: {limits: {memory: 1Gi}}`),
		},
		"a custom resource's section goes with what was filled into it": {
			source:  `{` + widget + `, spec: {size: 1, backup: {to: a}}}`,
			changes: []change{injected(add("/spec/backup/keep", "7"), add("/spec/zone", "a")), onHub(remove("/spec/backup"))}, want: `{` + widget + `, spec: {size: 1, zone: a}}`,
		},
		"a renamed port keeps its node port": {
			source:  `{apiVersion: v1, kind: Service, spec: {ports: [{name: http, port: 80, protocol: TCP}]}}`,
			changes: []change{injected(add("/spec/ports/0/nodePort", "30001")), onHub(set("/spec/ports/0/name", "web"))},
			want:    `{apiVersion: v1, kind: Service, spec: {ports: [{name: web, port: 80, protocol: TCP, nodePort: 30001}]}}`,
		},
		"a default follows the value that it was copied from": {
			source:  `{apiVersion: v1, kind: Service, spec: {ports: [{name: http, port: 80, protocol: TCP}]}}`,
			changes: []change{defaulted(add("/spec/ports/0/targetPort", "80")), onHub(set("/spec/ports/0/port", "81"))},
			want:    `{apiVersion: v1, kind: Service, spec: {ports: [{name: http, port: 81, protocol: TCP}]}}`,
		},
		"and goes with it": {
			source:  podTemplate(`{serviceAccountName: admin, hostname: a}`),
			changes: []change{defaulted(add("POD/serviceAccount", "admin"), add("POD/dnsPolicy", "ClusterFirst")), by(operator, add("POD/subdomain", "admin")), onHub(remove("POD/serviceAccountName"))},
			want:    podTemplate(`{hostname: a, dnsPolicy: ClusterFirst, subdomain: admin}`),
		},
		"a certificate outlasts the placeholder": {
			source:  webhook(`clientConfig: {caBundle: Cg==}`),
			changes: []change{by(operator, set("/webhooks/0/clientConfig/caBundle", certificate)), seen, onHub(remove("/webhooks/0/clientConfig/caBundle"))},
			want:    webhook(`clientConfig: {caBundle: ` + certificate + `}`),
		},
		"a filled key outlasts the empty one": {
			source: `{` + secret + `, data: {key: "", a: YQ==}}`, changes: []change{by(operator, set("/data/key", "Yg==")), seen, onHub(remove("/data"))},
			want: `{` + secret + `, data: {key: Yg==}}`,
		},
		"a Secret's edit is taken back after a write whose answer was lost": {
			source:  `{` + secret + `, data: {a: YQ==}}`,
			changes: []change{by(resource.FieldManager, set("/data/a", "Yg==")), restarted},
			reverts: []merge.Revert{{Path: "data.a", Manager: resource.FieldManager}},
		},
		"without a record, a field goes that is still under its first author's name": {
			source:  app(`tty: true, env: [{name: A}, {name: B}]`),
			changes: []change{adopted, injected(add("APP/env/-", `{name: SITE}`)), unrecorded, onHub(remove("APP/tty"), remove("APP/env/0"))},
			want:    app(`env: [{name: B}, {name: SITE}]`),
		},
		"a cloud's selector": {
			source:  webhook(`namespaceSelector: {}`),
			changes: []change{by(operator, set("/webhooks/0/namespaceSelector", `{matchExpressions: [{key: a, operator: Exists}]}`)), seen, onHub(add("/webhooks/0/timeoutSeconds", "3"))},
			want:    webhook(`timeoutSeconds: 3, namespaceSelector: {matchExpressions: [{key: a, operator: Exists}]}`),
		},
		"a certificate beats a placeholder": {
			source: webhook(`clientConfig: {caBundle: Cg==}`), changes: []change{by(operator, set("/webhooks/0/clientConfig/caBundle", certificate))},
			want: webhook(`clientConfig: {caBundle: ` + certificate + `}`),
		},
		"but not a certificate": {
			source: webhook(`clientConfig: {caBundle: ` + certificate + `}`), changes: []change{by(operator, set("/webhooks/0/clientConfig/caBundle", "Cg=="))},
			reverts: []merge.Revert{{Path: "webhooks.a.example.com.clientConfig.caBundle", Manager: operator}},
		},
		"an empty key of a Secret is filled": {
			source: `{` + secret + `, data: {tls.crt: "", a: YQ==}}`, changes: []change{by(operator, set("/data/tls.crt", "Yg==")), seen, onHub(set("/data/a", "Yw=="))},
			want: `{` + secret + `, data: {tls.crt: Yg==, a: Yw==}}`,
		},
		"a key that the hub empties is emptied": {
			source: `{` + secret + `, data: {a: YQ==}}`, changes: []change{onHub(set("/data/a", `""`))}, want: `{` + secret + `, data: {a: ""}}`,
		},
		"a restart in the member follows one on the hub": {
			source: restart("monday"), changes: []change{by("kubectl-rollout", set(restartedAt, "tuesday")), seen, onHub(add("/metadata/labels", `{a: b}`))}, want: restart("tuesday"),
		},
		"and the other way round": {
			source: restart("monday"), changes: []change{by("kubectl-rollout", set(restartedAt, "tuesday")), seen, onHub(set(restartedAt, "friday"))}, want: restart("friday"),
		},
		"a role is the hub's alone": {
			source: `{` + role + `, rules: null}`, changes: []change{by(operator, set("/rules", `[{verbs: ["*"]}]`))},
			reverts: []merge.Revert{{Path: "rules", Manager: operator, Added: true}},
		},
		"unless it is aggregated": {
			source: `{` + role + `, aggregationRule: {}}`, changes: []change{by(operator, add("/rules", `[{verbs: [get]}]`))},
			want: `{` + role + `, aggregationRule: {}, rules: [{verbs: [get]}]}`,
		},
		"a retained path": {
			source:  app(`image: a, tty: true`),
			changes: []change{retaining("spec.template.spec.containers.app.image, spec.template.spec.containers.app.tty"), seen, by(person, set("APP/image", "b"), remove("APP/tty"))},
			want:    app(`image: b`),
		},
		"a path that is retained no longer": {
			source:  app(`image: a`),
			changes: []change{retaining("spec.template.spec.hostname"), seen, by(person, add("POD/hostname", "a")), seen, retaining("")},
			reverts: []merge.Revert{{Path: "spec.template.spec.hostname", Manager: person, Added: true}},
		},
		"without a record, what the hub stops sending is removed": {
			source:  podTemplate(`{containers: [{name: app, tty: true}], nodeSelector: {a: a, b: b}, tolerations: [{key: a}, {key: b}]}`),
			changes: []change{injected(add("POD/containers/-", `{name: proxy}`)), unrecorded, onHub(remove("APP/tty"), remove("POD/nodeSelector/b"), remove("POD/tolerations/0"))},
			want:    podTemplate(`{containers: [{name: app}, {name: proxy}], nodeSelector: {a: a}, tolerations: [{key: b}]}`),
		},
		"without a record, an addition to an atomic list stays": {
			source:  podTemplate(`{tolerations: [{key: a}]}`),
			changes: []change{unrecorded, by(operator, add("POD/tolerations/-", `{key: site}`)), seen, onHub(remove("POD/tolerations"))},
			want:    podTemplate(`{tolerations: [{key: site}]}`),
		},
		"a damaged record is made anew": {
			source:  app(`image: a, tty: true`),
			changes: []change{by(person, set("/metadata/annotations/flotilla.sh~1sent-fields", "AAAAAAAAAAD/////")), onHub(remove("APP/tty"))}, want: app(`image: a`),
		},
		"adoption replaces the author's fields, and keeps a controller's": {
			source: app(`image: a`),
			changes: []change{func(s *site) {
				s.live, s.accepted, s.hash = nil, nil, ""
				s.write("helm", object(t, app(`image: old, tty: true, stdin: true`)))
			}, by(operator, add("POD/hostname", "a"))},
			want: podTemplate(`{hostname: a, containers: [{name: app, image: a}]}`),
		},
		"a Pod keeps the gate that was injected": {
			source:  `{apiVersion: v1, kind: Pod, spec: {schedulingGates: [{name: a}, {name: b}]}}`,
			changes: []change{injected(add("/spec/schedulingGates/-", `{name: queue}`)), onHub(remove("/spec/schedulingGates/0"))},
			want:    `{apiVersion: v1, kind: Pod, spec: {schedulingGates: [{name: b}, {name: queue}]}}`,
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, tt.source)
			s.deliver()
			for _, change := range tt.changes {
				change(s)
			}
			reverts, _ := s.deliver()
			assert.Equal(t, tt.reverts, reverts)

			want, got := object(t, tt.source), s.live.DeepCopy()
			if tt.want != "" {
				want = object(t, tt.want)
			}
			delete(want.Object, "metadata")
			delete(got.Object, "metadata")
			assert.Equal(t, want.Object, got.Object)
			_, wrote := s.deliver()
			assert.False(t, wrote, "it has come to rest")
		})
	}
}

func TestAnAdditionThatTheMemberRefusesBesideTheHubsFieldsGoes(t *testing.T) {
	const probe = "spec.template.spec.containers[0].livenessProbe"
	exec := `livenessProbe: {exec: {command: [ok]}}`
	for name, tt := range map[string]struct {
		changes       []change
		refused, want string
	}{
		"within a removed field": {
			changes: []change{by(writers.Controller, add("APP/livenessProbe/periodSeconds", "5")), onHub(remove("APP/livenessProbe"))},
			refused: probe, want: `tty: true`,
		},
		"the one that is named": {
			changes: []change{by(writers.Controller, set("APP/livenessProbe", `{tcpSocket: {port: 1}, periodSeconds: 5}`))},
			refused: probe + ".tcpSocket", want: `tty: true, livenessProbe: {exec: {command: [ok]}, periodSeconds: 5}`,
		},
		"or else those beside the hub's": {
			changes: []change{by(writers.Controller, set("APP/livenessProbe", `{tcpSocket: {port: 1}}`))},
			refused: probe + ".exec", want: `tty: true, ` + exec,
		},
		"none for a fault elsewhere": {
			changes: []change{by(writers.Controller, add("APP/livenessProbe/periodSeconds", "5")), onHub(remove("APP/livenessProbe"))},
			refused: "spec.replicas", want: `tty: true, livenessProbe: {periodSeconds: 5}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, app(exec))
			s.deliver()
			by(writers.Controller, add("APP/tty", "true"))(s)
			for _, change := range tt.changes {
				change(s)
			}
			wanted, _, err := s.delivery().Merge(s.live, decide.Past{Refused: []string{tt.refused}})
			require.NoError(t, err)
			assert.Equal(t, object(t, app(tt.want)).Object["spec"], wanted.Object["spec"])
		})
	}
}

func TestAListTooLongForTheRecord(t *testing.T) {
	addresses := func(network int) (all []any) {
		for i := range 1500 {
			all = append(all, fmt.Sprintf("10.%d.%d.%d", network, i/256, i%256))
		}
		return all
	}
	s := newSite(t, `{apiVersion: example.com/v1, kind: Allowlist, spec: {}}`)
	spec := func(of *unstructured.Unstructured) map[string]any { return resource.ObjectAt(of.Object, "spec") }
	spec(s.source)["from"] = addresses(1)
	s.deliver()
	spec(s.source)["from"] = addresses(2)
	s.deliver()
	require.Equal(t, addresses(2), spec(s.live)["from"])

	by(writers.Controller, add("/spec/from/-", "site"), set("/spec/from/7", "changed"))(s)
	s.deliver()
	assert.Equal(t, append(addresses(2), "site"), spec(s.live)["from"])

	adopted(s)
	spec(s.source)["from"] = addresses(2)[1:]
	s.deliver()
	assert.Equal(t, addresses(2)[1:], spec(s.live)["from"], "an adopted list is the hub's too")
}

func TestTheRecordIsBoundedAndHoldsNothingOfASecret(t *testing.T) {
	record := func(s *site) string { return s.live.GetAnnotations()[corev1alpha1.SentFieldsAnnotation] }
	secret := newSite(t, `{apiVersion: v1, kind: Secret, data: {password: YQ==}}`)
	secret.deliver()
	before := record(secret)
	onHub(set("/data/password", "Yg=="))(secret)
	secret.deliver()
	assert.Equal(t, "Yg==", resource.StringAt(secret.live.Object, "data", "password"))
	assert.Equal(t, before, record(secret))

	large := newSite(t, `{apiVersion: v1, kind: ConfigMap, data: {}}`)
	for i := range 3000 {
		resource.ObjectAt(large.source.Object, "data")[fmt.Sprint("key", i)] = "v"
	}
	large.deliver()
	assert.Less(t, len(record(large)), 200)
	by(writers.Controller, add("/data/site", "v"))(large)
	onHub(remove("/data/key7"))(large)
	large.deliver()
	data := resource.ObjectAt(large.live.Object, "data")
	assert.Equal(t, []any{nil, "v", 3000}, []any{data["key7"], data["site"], len(data)})

	full := newSite(t, `{apiVersion: v1, kind: ConfigMap, data: {a: a, b: b}}`)
	full.source.SetAnnotations(map[string]string{"note": ""})
	full.deliver()
	room := 256 << 10
	for key, value := range full.live.GetAnnotations() {
		room -= len(key) + len(value)
	}
	full.source.SetAnnotations(map[string]string{"note": strings.Repeat("n", room+1)})
	full.deliver()
	assert.Empty(t, record(full), "the source's annotations come first")
	onHub(remove("/data/b"))(full)
	full.deliver()
	assert.Equal(t, map[string]any{"a": "a"}, full.live.Object["data"])
}

func TestThreeWritersEndWithTheHubsFieldsAndTheControllersAdditions(t *testing.T) {
	for name, kind := range writers.Kinds {
		t.Run(name, func(t *testing.T) {
			first := seed.For(t)
			for run := range uint64(10) {
				random := rand.New(rand.NewPCG(first, run))
				s, model := newSite(t, kind.Manifest), writers.New(kind, random)
				var history []string
				var want []string
				check := func() {
					s.deliver()
					history = append(history, "the hub delivers")
					require.Equal(t, want, model.Entries(s.live), strings.Join(history, "\n"))
				}
				check()
				for range 40 {
					step := model.Next()
					if step.SeenBefore {
						check()
					}
					history, want = append(history, step.String()), model.Want()
					if step.Manager == "" {
						step.Apply(s.source)
					} else {
						next := s.live.DeepCopy()
						step.Apply(next)
						s.write(step.Manager, next)
					}
					if step.SeenAfter || random.IntN(3) == 0 {
						check()
					} else if random.IntN(10) == 0 {
						restarted(s)
					}
				}
				check()
				_, wrote := s.deliver()
				assert.False(t, wrote, "it has come to rest")
			}
		})
	}
}
