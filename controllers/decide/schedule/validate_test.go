package schedule

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

func paths(errs field.ErrorList) []string {
	var fields []string
	for _, err := range errs {
		fields = append(fields, err.Field)
	}
	return fields
}

func TestValidate(t *testing.T) {
	crossed := preferences("minReplicas: 2, maxReplicas: 2", "minReplicas: 3, maxReplicas: 2", "minReplicas: 9")
	for policy, want := range map[string][]string{
		divide + crossed:                           {"spec.placement[1].preferences.minReplicas"},
		duplicate + crossed:                        nil,
		duplicate + "maxClusters: 0":               nil,
		duplicate + "maxClusters: -1":              {"spec.maxClusters"},
		divide + "failover: {}":                    nil,
		divide + sticky + "failover: {after: -1s}": {"spec.failover.after", "spec.failover"},
		duplicate + "clusterAffinity: [{}, {matchExpressions: [{key: a, operator: In}]}]": {"spec.clusterAffinity[1].matchExpressions[0].values"},
	} {
		assert.Equal(t, want, paths(Validate(parse[corev1alpha1.PropagationPolicySpec](t, policy), field.NewPath("spec"))), policy)
	}
}

func TestValidateProfile(t *testing.T) {
	for plugins, want := range map[string][]string{
		"score: {enabled: [{name: ClusterAffinity, weight: 3}, {name: later}], disabled: [{name: unknown}]}": nil,
		"score: {enabled: [{name: ClusterReady}]}":                                                           {"spec.plugins.score.enabled[0].name"},
		"filter: {enabled: [{name: mine}, {name: mine}]}":                                                    {"spec.plugins.filter.enabled[1].name"},
		"select: {enabled: [{type: Webhook}]}":                                                               {"spec.plugins.select.enabled[0].name"},
	} {
		spec := parse[corev1alpha1.SchedulingProfileSpec](t, "plugins: {"+plugins+"}")
		assert.Equal(t, want, paths(ValidateProfile(spec, field.NewPath("spec"))), plugins)
		assert.Empty(t, ProfileWarnings(spec))
	}
	assert.Len(t, ProfileWarnings(parse[corev1alpha1.SchedulingProfileSpec](t, "pluginConfig: [{name: mine}]")), 1)
}

func TestPodRequest(t *testing.T) {
	for pod, want := range map[string]string{
		"containers: [{resources: {requests: {cpu: 1}}}, {resources: {requests: {cpu: 500m}, limits: {cpu: 4}}}]":                     "1500m",
		"containers: [{resources: {limits: {cpu: 2}}}], overhead: {cpu: 1}":                                                           "3",
		"containers: [{resources: {requests: {cpu: 1}}}], initContainers: [{resources: {requests: {cpu: 3}}}]":                        "3",
		"containers: [{resources: {requests: {cpu: 1}}}], initContainers: [{restartPolicy: Always, resources: {requests: {cpu: 3}}}]": "4",
	} {
		spec := parse[corev1.PodSpec](t, pod)
		request := PodRequest(spec)
		assert.Equal(t, want, request.Cpu().String(), pod)
		assert.Equal(t, parse[corev1.PodSpec](t, pod), spec)
	}
}
