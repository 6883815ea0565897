package owed

import (
	"encoding/base64"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

func TestUninstallingAReleaseCancelsItsJobs(t *testing.T) {
	tests := map[string]struct {
		then      func(h helm)
		cancelled bool
	}{
		"a rollback": {then: func(h helm) { h.write(record{version: 11, status: "deployed", installed: "monday"}) }},
		"pruned history": {then: func(h helm) {
			h.purge(9, 10)
			h.write(record{version: 11, status: "pending-upgrade", installed: "monday"})
		}},
		"a pre-delete hook that has not succeeded": {then: func(h helm) {
			h.write(record{version: 10, status: "uninstalling", installed: "monday", deleteHook: "Running"})
		}},
		"an uninstall that is deleting": {cancelled: true, then: func(h helm) {
			h.write(record{version: 10, status: "uninstalling", installed: "monday", deleteHook: "Succeeded"})
		}},
		"an uninstall":                    {cancelled: true, then: func(h helm) { h.purge(9, 10) }},
		"an uninstall that keeps history": {cancelled: true, then: func(h helm) { h.write(record{version: 10, status: "uninstalled", installed: "monday"}) }},
		"an uninstall and a new install": {cancelled: true, then: func(h helm) {
			h.purge(9, 10)
			h.write(record{version: 1, status: "deployed", installed: "friday"})
		}},
		"a new install over kept history": {cancelled: true, then: func(h helm) { h.write(record{version: 11, status: "pending-install", installed: "friday"}) }},
	}
	for name, tt := range tests {
		for variant, h := range map[string]helm{"in Secrets": {kind: "Secret", namespace: "shop"}, "in another namespace's ConfigMaps, while the hub is down": {kind: "ConfigMap", namespace: "tools"}} {
			t.Run(name+" "+variant, func(t *testing.T) {
				inShop(t, func(s *shop) {
					h.shop = s
					s.missed("unrelated", helmHook("unrelated", "pre-upgrade"))
					h.write(record{version: 9, status: "deployed", installed: "monday"})
					h.write(record{version: 10, status: "pending-upgrade", installed: "monday"})
					s.missed("migrate", helmHook("migrate", "pre-upgrade"))
					s.missed("seed", job("seed", `annotations: {meta.helm.sh/release-name: web, meta.helm.sh/release-namespace: `+h.namespace+`}`, ""))
					assert.Equal(t, &fleetv1alpha1.Release{Namespace: h.namespace, Name: "web", Installed: "monday"}, s.latest("migrate").Spec.Release)

					if h.kind == "ConfigMap" {
						s.stop()
						tt.then(h)
						s.start()
					} else {
						tt.then(h)
						memory.Pass(time.Second)
					}
					if tt.cancelled {
						s.expect("unrelated finished: oslo")
					} else {
						s.expect("unrelated finished: oslo", "migrate finished: oslo", "seed finished: oslo")
					}
				})
			})
		}
	}
}

func TestAnUninstallCancelsFromTheLastJobToTheFirst(t *testing.T) {
	inShop(t, func(s *shop) {
		h := helm{s, "Secret", "shop"}
		h.write(record{version: 1, status: "pending-upgrade", installed: "monday"})
		const ofRelease = `annotations: {meta.helm.sh/release-name: web, meta.helm.sh/release-namespace: shop}`
		s.missed("migrate", helmHook("migrate", "post-upgrade"))
		for _, name := range []string{"schema", "seed", "check"} {
			s.missed(name, job(name, ofRelease, ""))
		}
		s.reports("oslo", "schema", fleetv1alpha1.RunFailed)
		want := []string{s.latest("migrate").Name, s.latest("check").Name, s.latest("seed").Name, s.latest("schema").Name}

		deleted := make(chan string, 100)
		s.Intercept(func(r memory.Request) error {
			if r.Verb == "delete" && r.Resource == "owedjobs" {
				deleted <- r.Name
			}
			return nil
		})
		h.purge(1)
		memory.Pass(time.Second)
		s.expect()
		var got []string
		for len(deleted) > 0 {
			// A deletion is repeated if the catalog has yet to show it.
			if name := <-deleted; !slices.Contains(got, name) {
				got = append(got, name)
			}
		}
		assert.Equal(t, want, got)
	})
}

func TestAHookThatOutlivesItsReleaseIsNotOwedAnew(t *testing.T) {
	inShop(t, func(s *shop) {
		h := helm{s, "Secret", "shop"}
		h.write(record{version: 1, status: "pending-upgrade", installed: "monday"})
		s.add(helmHook("migrate", "pre-upgrade"), everywhere)
		h.purge(1)
		memory.Pass(time.Second)
		s.end("migrate", withoutOslo)
		s.expect()
	})
}

func TestAnUninstallIsNoticedWhereSecretsDoNotPropagate(t *testing.T) {
	inShop(t, func(s *shop) {
		memory.Edit(s.Cluster, "secrets", func(config *corev1alpha1.FederatedTypeConfig) { config.Finalizers = nil })
		memory.Delete[corev1alpha1.FederatedTypeConfig](s.Cluster, "secrets")
		h := helm{s, "Secret", "shop"}
		h.write(record{version: 1, status: "pending-upgrade", installed: "monday"})
		s.missed("migrate", helmHook("migrate", "pre-upgrade"))
		h.purge(1)
		memory.Pass(releasePoll)
		s.expect()
	})
}

func TestARecordThatCannotBeReadCancelsNothing(t *testing.T) {
	inShop(t, func(s *shop) {
		helm{s, "Secret", "shop"}.write(record{version: 1, status: "pending-upgrade", installed: "monday"})
		s.missed("migrate", helmHook("migrate", "pre-upgrade"))
		memory.Edit(s.Cluster, recordPrefix+"web.v1", func(secret *corev1.Secret) { secret.Data[recordKey] = []byte("damaged") })
		memory.Pass(time.Second)
		s.expect("migrate finished: oslo")

		s.Intercept(memory.Refuse("secrets", "list"))
		s.SetReady("oslo", corev1.ConditionTrue)
		memory.Pass(time.Minute)
		s.expect("migrate finished: oslo")
	})
}

func TestARecordNeedNotBeCompressed(t *testing.T) {
	text := base64.StdEncoding.EncodeToString([]byte(`{"info": {"first_deployed": "monday"}}`))
	assert.Equal(t, "monday", decodeRecord(text).Info.FirstDeployed)
}

func TestWhatAHookIsFor(t *testing.T) {
	const before, after, never = "BeforeWorkloads", "AfterWorkloads", "never"
	for _, tt := range []struct{ helm, argo, status, want string }{
		{},
		{status: "deployed"},
		{helm: "pre-upgrade", want: before},
		{helm: "post-rollback", status: "pending-rollback", want: after},
		{helm: "post-install, Pre-Upgrade", status: "pending-install", want: after},
		{helm: "post-install, Pre-Upgrade", status: "pending-upgrade", want: before},
		{helm: "post-install,pre-upgrade", status: "failed", want: before},
		{helm: "pre-upgrade,post-upgrade", status: "pending-upgrade", want: before},
		{helm: "pre-delete", want: never},
		{helm: "post-delete", status: "uninstalling", want: never},
		{helm: "pre-upgrade,pre-delete", status: "uninstalling", want: never},
		{helm: "pre-upgrade,pre-delete", status: "pending-upgrade", want: before},
		{helm: "test-success", want: never},
		{helm: "test,post-install", status: "deployed", want: never},
		{helm: "test,post-install", status: "pending-install", want: after},
		{argo: "PreSync", want: before},
		{argo: "Sync"},
		{argo: "PostSync", helm: "pre-install", want: after},
		{argo: "PostSync", helm: "pre-install", status: "pending-install", want: before},
		{argo: "PostDelete", want: never},
	} {
		var r *releaseRecord
		if tt.status != "" {
			r = &releaseRecord{}
			r.Info.Status = tt.status
		}
		o := originOf(&metav1.ObjectMeta{Annotations: map[string]string{resource.HelmHookAnnotation: tt.helm, resource.ArgoHookAnnotation: tt.argo}}, r)
		got := string(o.turn)
		if o.neverOwed {
			got = never
		}
		assert.Equal(t, tt.want, got, "%+v", tt)
	}
}
