package stages

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

// site is a simulated member with two workloads: web, which every revision changes, and db, which none does.
type site struct {
	name, ring                string
	uid                       types.UID
	off, paused, idle, frozen bool
	// unknown stands for a hub that has yet to hear from the member.
	unknown  bool
	heard    time.Time
	replicas int64
	holds    int64
	web, db  health.State
}

func (s *site) present() bool { return !s.off && !s.paused && !s.idle && !s.frozen }

func (s *site) cluster() *corev1alpha1.FederatedCluster {
	cluster := &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Name: s.name, UID: s.uid, Labels: map[string]string{"ring": s.ring}}}
	ready := corev1alpha1.ClusterCondition{Type: corev1alpha1.ClusterReady, Status: corev1.ConditionTrue}
	if s.off {
		ready.Status = corev1.ConditionFalse
	}
	cluster.Status.Conditions = []corev1alpha1.ClusterCondition{{Type: corev1alpha1.ClusterJoined, Status: corev1.ConditionTrue}, ready}
	if s.paused {
		cluster.Spec.Pause = &corev1alpha1.Pause{}
	}
	return cluster
}

// fleet is a simulated hub with one unit.
type fleet struct {
	t        require.TestingT
	strategy *corev1alpha1.RolloutStrategy
	rollout  fleetv1alpha1.FleetRollout
	latest   Revision
	sites    []*site
	joins    int
	ended    bool
	started  time.Time
	now      time.Time
	wake     time.Time
	events   []Event
}

// newFleet has the members that are named, as "a" or with a ring as "a=canary", and no revision.
func newFleet(t require.TestingT, strategy, members string) *fleet {
	f := &fleet{t: t, strategy: parse(t, strategy), now: time.Date(2027, 1, 1, 0, 0, 0, 123456789, time.UTC)}
	f.rollout.Spec.Policy.Name = "shop"
	for _, member := range strings.Fields(members) {
		name, ring, _ := strings.Cut(member, "=")
		f.join(name, ring)
	}
	return f
}

func parse(t require.TestingT, text string) (strategy *corev1alpha1.RolloutStrategy) {
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), &strategy))
	return strategy
}

func (f *fleet) join(name, ring string) *site {
	f.joins++
	s := &site{name: name, ring: ring, uid: types.UID(fmt.Sprint(f.joins)), replicas: 1, web: health.Complete, db: health.Complete}
	f.sites = append(f.sites, s)
	return s
}

func (f *fleet) leave(name string) {
	f.sites = slices.DeleteFunc(f.sites, func(s *site) bool { return s.name == name })
}

func (f *fleet) site(name string) *site {
	return f.sites[slices.IndexFunc(f.sites, func(s *site) bool { return s.name == name })]
}

func entryOf(status fleetv1alpha1.FleetRolloutStatus, s *site) fleetv1alpha1.RolloutMember {
	if at := slices.IndexFunc(status.Members, func(entry fleetv1alpha1.RolloutMember) bool { return entry.UID == s.uid }); at >= 0 {
		return status.Members[at]
	}
	return fleetv1alpha1.RolloutMember{}
}

func (f *fleet) entry(name string) fleetv1alpha1.RolloutMember {
	return entryOf(f.rollout.Status, f.site(name))
}

// cut stores a new revision, with the Jobs that are named.
func (f *fleet) cut(revision Revision, jobs ...string) {
	revision.Number = f.latest.Number + 1
	f.latest = revision
	status := &f.rollout.Status
	status.History = append(status.History, fleetv1alpha1.RevisionSummary{Revision: revision.Number})
	for _, name := range jobs {
		status.Jobs = append(status.Jobs, fleetv1alpha1.RolloutJob{Name: name, Revision: revision.Number})
	}
}

// baseline makes revision 1 what every member holds.
func (f *fleet) baseline() {
	f.cut(Revision{Baseline: true})
	f.decide()
	for _, s := range f.sites {
		s.holds = 1
	}
	f.decide()
}

func (f *fleet) request(action fleetv1alpha1.RolloutAction) {
	f.rollout.Generation++
	f.rollout.Spec.Request = &fleetv1alpha1.RolloutRequest{ID: f.rollout.Generation, Action: action, Revision: f.rollout.Status.Revision}
}

func (f *fleet) approve(stage string) {
	f.rollout.Generation++
	f.rollout.Spec.Approvals = append(f.rollout.Spec.Approvals, fleetv1alpha1.Approval{Revision: f.rollout.Status.Revision, Stage: stage})
}

// deliver makes a member hold what it has been given, with its web workload in some state.
func (f *fleet) deliver(s *site, web health.State) {
	s.holds, s.web = entryOf(f.rollout.Status, s).Revision, web
}

func (f *fleet) input() Input {
	in := Input{Rollout: &f.rollout, Status: f.rollout.Status, Strategy: f.strategy, Latest: f.latest, Ended: f.ended, Started: f.started, Now: f.now}
	for _, s := range f.sites {
		entry := entryOf(f.rollout.Status, s)
		m := Member{Cluster: s.cluster(), Idle: s.idle, Frozen: s.frozen, RunsChanged: s.replicas > 0}
		if !s.unknown && !s.off {
			m.Observed = Observation{Known: true, Revision: entry.Revision, Heard: s.heard, Missing: "Deployment web has yet to be written."}
			if s.holds == entry.Revision {
				m.Left, m.Observed.Missing = entry.Leaving, ""
				m.Observed.Workloads = []Workload{
					{Name: "StatefulSet db", Replicas: 1, State: s.db, Reason: "OOMKilled", Message: "Pod db-0 is down."},
					{Name: "Deployment web", Changed: true, Replicas: s.replicas, State: s.web, Reason: "CrashLoopBackOff", Message: "Pod web-1 is down."},
				}
			}
		}
		in.Members = append(in.Members, m)
	}
	return in
}

// decide calls Next once, and stores its status as the hub does.
func (f *fleet) decide() {
	out := Next(f.input())
	f.store(out)
}

func (f *fleet) store(out Output) {
	f.rollout.Status, f.wake, f.events = stored(f.t, out.Status), out.Wake, append(f.events, out.Events...)
}

func encode(t require.TestingT, value any) string {
	encoded, err := json.Marshal(value)
	require.NoError(t, err)
	return string(encoded)
}

func stored(t require.TestingT, status fleetv1alpha1.FleetRolloutStatus) (read fleetv1alpha1.FleetRolloutStatus) {
	require.NoError(t, json.Unmarshal([]byte(encode(t, status)), &read))
	return read
}

func (f *fleet) String() string { return describe(f.rollout.Status) }

// describe is the phase and each member's revision and state, as in "Progressing a:2:Updating b:1:Waiting".
func describe(status fleetv1alpha1.FleetRolloutStatus) string {
	words := []string{string(status.Phase)}
	for _, entry := range status.Members {
		words = append(words, fmt.Sprintf("%s:%d:%s", entry.Cluster, entry.Revision, entry.State))
	}
	return strings.Join(words, " ")
}
