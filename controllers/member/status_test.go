package member

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/test/seed"
)

type status = corev1alpha1.FederatedClusterStatus

var (
	epoch   = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	silent  = &failure{corev1alpha1.ClusterNotReachableReason, "connection refused"}
	blind   = &failure{corev1alpha1.ClusterResourceCollectionFailedReason, "nodes are forbidden"}
	claimed = &failure{corev1alpha1.ClusterUnjoinableReason, "it belongs to another hub"}
	healthy = findings{
		claimed: true, answered: true, resources: &corev1alpha1.Resources{SchedulableNodes: new(int64(1))},
		api: &served{version: "v1.34.0", kinds: []corev1alpha1.APIResource{{Kind: "Pod"}}},
	}
	ready = healthy.apply(status{}, epoch)
)

func failed(stored status, f *failure, at time.Time) status {
	return findings{answered: true, failure: f, overdue: true, steady: true}.apply(stored, at)
}

func summary(s status) string {
	joined, ready := conditionOf(s, corev1alpha1.ClusterJoined), conditionOf(s, corev1alpha1.ClusterReady)
	return strings.TrimSpace(fmt.Sprintf("%s/%s/%s %s", joined.Status, ready.Status, conditionOf(s, corev1alpha1.ClusterOffline).Status, ready.Reason))
}

func TestStatus(t *testing.T) {
	tests := map[string]struct {
		stored status
		found  findings
		want   string // Joined/Ready/Offline, and Ready's reason
	}{
		"a newcomer waits for its inventory":     {found: findings{answered: true}, want: "//"},
		"and then turns Joined and Ready as one": {found: healthy, want: "True/True/False ClusterReady"},
		"a first failure shows at once":          {found: findings{answered: true, failure: silent}, want: "False/Unknown/True ClusterNotReachable"},
		"a blip shows nowhere":                   {ready, findings{answered: true, failure: silent}, "True/True/False ClusterReady"},
		"a long silence does, and keeps Joined":  {ready, findings{answered: true, failure: silent, overdue: true}, "True/Unknown/True ClusterNotReachable"},
		"a bad edit shows, but moves nothing":    {ready, findings{answered: true, failure: silent, untried: true}, "True/True/True ClusterReady"},
		"one good probe brings a member back":    {failed(ready, silent, epoch), findings{answered: true}, "True/True/False ClusterReady"},
		"but not one whose nodes were hidden":    {failed(ready, blind, epoch), findings{answered: true}, "True/False/False ClusterResourceCollectionFailed"},
		"a passing second cause is not written":  {failed(ready, silent, epoch), findings{answered: true, failure: blind, overdue: true}, "True/Unknown/True ClusterNotReachable"},
		"another hub's claim needs no waiting":   {ready, findings{answered: true, failure: claimed}, "False/False/False ClusterUnjoinable"},
		"a refusal is not final":                 {failed(status{}, claimed, epoch), healthy, "True/True/False ClusterReady"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) { assert.Equal(t, tt.want, summary(tt.found.apply(tt.stored, epoch))) })
	}
}

func TestNeitherRestNorARestartChangesTheStatus(t *testing.T) {
	seed.Check(t, func(t *rapid.T) {
		stored, now := status{}, epoch
		for range rapid.IntRange(1, 8).Draw(t, "steps") {
			found := rapid.SampledFrom([]findings{healthy, {answered: true}, {}}).Draw(t, "known")
			found.failure = rapid.SampledFrom([]*failure{nil, silent, blind, claimed}).Draw(t, "failure")
			found.overdue = rapid.Bool().Draw(t, "overdue")
			found.steady, found.untried = rapid.Bool().Draw(t, "steady"), rapid.Bool().Draw(t, "untried")
			now = now.Add(time.Minute)
			stored = found.apply(stored, now)
			assert.Equal(t, stored, found.apply(stored, now.Add(time.Second)), "at rest")
			assert.Equal(t, stored, findings{}.apply(stored, now.Add(time.Second)), "after a restart")
		}
	})
}

func TestAChangeOfCauseDoesNotRestartTheFailoverClock(t *testing.T) {
	down := epoch.Add(time.Minute)
	s := failed(failed(ready, silent, down), blind, down.Add(time.Hour))
	assert.Equal(t, "True/False/False ClusterResourceCollectionFailed", summary(s))
	assert.True(t, down.Equal(conditionOf(s, corev1alpha1.ClusterReady).LastTransitionTime.Time))
}

func TestMembersThatFellSilentTogetherAreExcusedByTheFirstToReturn(t *testing.T) {
	down := func(after time.Duration) *corev1alpha1.FederatedCluster {
		return &corev1alpha1.FederatedCluster{Status: failed(ready, silent, epoch.Add(after))}
	}
	up := &corev1alpha1.FederatedCluster{Status: ready}
	sandbox := &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{infrav1.KinkClusterUIDAnnotation: "uid"}}, Status: ready}
	type fleet = []*corev1alpha1.FederatedCluster

	assert.Equal(t, []int{0, 2}, excused(down(time.Hour), fleet{down(time.Hour + time.Second), down(0), down(time.Hour)}), "one was long dead")
	assert.Equal(t, []int{1}, excused(down(0), fleet{sandbox, down(0)}), "a sandbox needs no link")
	assert.Empty(t, excused(down(0), fleet{down(0), up}), "the hub's link was fine")
}

func TestTwoFailuresWithOneCauseReadTheSame(t *testing.T) {
	message := func(address, text string) string {
		return newFailure("", fmt.Errorf("read its pods: %w", &url.Error{Op: "Get", URL: address, Err: errors.New(text)})).message
	}
	assert.Equal(t, "read its pods: read tcp 10.0.0.2:6443: connection reset by peer",
		message("https://10.0.0.2:6443/api?timeout=7m", "read tcp 10.0.0.1:41234->10.0.0.2:6443: connection reset by peer"))
	assert.Equal(t,
		message("a", "x509: certificate has expired: current time 2026-01-01T00:00:00Z is after 2025-01-01T00:00:00Z"),
		message("b", "x509: certificate has expired: current time 2026-01-01T00:00:02Z is after 2025-01-01T00:00:00Z"))
	assert.Equal(t, "read its pods: a [2Jb", message("a", "a\n\x1b[2Jb"))
	assert.LessOrEqual(t, len(message("a", strings.Repeat("é", 5000))), maxMessage+3)
}
