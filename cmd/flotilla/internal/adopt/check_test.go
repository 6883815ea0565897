package adopt

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/flotilla-sh/flotilla/controllers/kinds"
)

func TestDisruption(t *testing.T) {
	for name, tt := range map[string]struct{ kind, live, next, want string }{
		"an equal workload":        {"Deployment", `{replicas: 2, template: {a: b}}`, `{replicas: 2, template: {a: b}}`, ""},
		"more replicas":            {"Deployment", `{replicas: 2}`, `{replicas: 3}`, ""},
		"fewer replicas":           {"StatefulSet", `{replicas: 3}`, `{replicas: 2}`, "it has 2 replicas there, and 3 run"},
		"another image":            {"DaemonSet", `{template: {containers: [{image: a}]}}`, `{template: {containers: [{image: b}]}}`, "spec.template.containers[0].image"},
		"a rollout that is halted": {"Deployment", `{paused: true}`, `{}`, "spec.paused"},
		"a Job's suspension":       {"Job", `{suspend: false}`, `{suspend: true}`, "spec.suspend"},
		"a Pod's image":            {"Pod", `{containers: [{image: a}]}`, `{containers: [{image: b}]}`, "restart"},
		"a CronJob's later runs":   {"CronJob", `{jobTemplate: {a: b}}`, `{jobTemplate: {a: c}}`, ""},
		"a lost load balancer":     {"Service", `{type: LoadBalancer}`, `{type: ClusterIP}`, "change its address"},
		"another node port":        {"Service", `{ports: [{nodePort: 30001}]}`, `{ports: [{nodePort: 30002}]}`, "spec.ports"},
		"one more node port":       {"Service", `{ports: [{nodePort: 30001}]}`, `{ports: [{nodePort: 30001}, {nodePort: 30002}]}`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			live, next := &unstructured.Unstructured{}, &unstructured.Unstructured{}
			require.NoError(t, yaml.Unmarshal([]byte("spec: "+tt.live), &live.Object))
			require.NoError(t, yaml.Unmarshal([]byte("spec: "+tt.next), &next.Object))
			got := "no such kind"
			for _, config := range kinds.Defaults() {
				if config.GVK().Kind == tt.kind {
					got = disruption(config, live, next)
				}
			}
			assert.Contains(t, got, tt.want)
			assert.Equal(t, tt.want == "", got == "", got)
		})
	}
}
