package overview

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

func (h *stored) add(objects ...client.Object) { h.others = append(h.others, objects...) }

// setMember replaces oslo's conditions, beside Joined.
func (h *stored) setMember(t *testing.T, conditions string) {
	h.others[0] = parse[corev1alpha1.FederatedCluster](t, `{metadata: {name: oslo}, status: {conditions: [{type: Joined, status: "True"}, `+conditions+`]}}`)
}

// decided binds the Deployment to a policy, under which oslo has a verdict and the Deployment a problem.
func (h *stored) decided(t *testing.T, policy, verdict string, problem corev1alpha1.Problem) {
	h.add(parse[corev1alpha1.PropagationPolicy](t, `{metadata: {namespace: shop, name: main}, spec: {`+policy+`}}`))
	spec := &h.federated.Spec
	spec.Binding = &corev1alpha1.Binding{Via: corev1alpha1.BoundByLabel, Policy: &corev1alpha1.PolicyReference{Kind: "PropagationPolicy", Namespace: "shop", Name: "main"}}
	spec.Decision = &corev1alpha1.Decision{Members: []corev1alpha1.MemberDecision{{Cluster: "oslo", Reason: verdict}}}
	problem.Message = "why"
	spec.Problems = []corev1alpha1.Problem{problem}
}

func reasons(problems []Problem) (all []string) {
	for _, p := range problems {
		all = append(all, p.Object.Name+" "+p.Reason)
	}
	return all
}

func TestAnAbsentMemberIsOneProblem(t *testing.T) {
	edge, service := RefTo(PlacementKind, "", "edge"), RefTo(ServiceKind, "shop", "web")
	placement := func(reason string) func(*stored) {
		return func(h *stored) {
			h.add(parse[schedulingv1alpha1.Placement](t, `{metadata: {name: edge}, status: {selectedCluster: oslo, conditions: [{type: Scheduled, status: "False", reason: `+reason+`, message: why}]}}`))
		}
	}
	exposed := func(reason string) func(*stored) {
		return func(h *stored) {
			h.add(parse[networkingv1alpha1.MultiClusterService](t, `{metadata: {namespace: shop, name: web}, spec: {types: [CrossCluster]}, status: {conditions: [
				{type: ServiceApplied, status: "False", reason: `+reason+`, message: why}, {type: EndpointSliceDispatched, status: "False", reason: `+reason+`, message: why}]}}`))
		}
	}
	// unanswered is an Ingress for the Deployment, and for Services that have no workload.
	unanswered := func(otherBackends string) func(*stored) {
		return func(h *stored) {
			h.federated.Spec.Template.Raw = []byte(`{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"template": {"metadata": {"labels": {"app": "web"}}}}}`)
			h.add(parse[corev1alpha1.FederatedObject](t, `{metadata: {namespace: shop, name: front}, spec: {template: {apiVersion: v1, kind: Service, metadata: {name: front}, spec: {selector: {app: web}}}}}`),
				parse[networkingv1alpha1.MultiClusterIngress](t, `{metadata: {namespace: shop, name: web}, status: {serviceLocations: [{name: front}`+otherBackends+`],
					conditions: [{type: Ready, status: "False", reason: NoEndpoints, message: why}]}}`))
		}
	}
	decided := func(policy, verdict, reason, member string) func(*stored) {
		return func(h *stored) { h.decided(t, policy, verdict, corev1alpha1.Problem{Reason: reason, Cluster: member}) }
	}
	for name, tt := range map[string]struct {
		change func(*stored)
		object Ref
		// also is the reason of a problem that stands on its own.
		also string
	}{
		"a workload has nowhere to fail over": {decided("", "Stranded", "NowhereToFailOver", "oslo"), web, ""},
		"a new workload has no other member":  {decided("", "NotReady", "NoMemberFits", ""), web, ""},
		"replicas do not fit without it":      {decided("placement: [{cluster: oslo}]", "FailedOver", schedule.ProblemUnplacedReplicas, ""), web, ""},
		"a move waits for it": {func(h *stored) {
			decided("", "Weighted", "HandoverStalled", "")(h)
			h.federated.Spec.Held = []corev1alpha1.HeldReplicas{{Cluster: "lima", For: []string{"oslo"}}}
		}, web, ""},
		"a Placement has no other member":                    {placement("NoValidTarget"), edge, ""},
		"a service has it as a provider":                     {exposed("ClusterNotReady"), service, ""},
		"an Ingress has its pods there":                      {unanswered(""), RefTo(IngressKind, "shop", "web"), ""},
		"but an Ingress with a backend that is empty anyway": {unanswered(", {name: bare}"), RefTo(IngressKind, "shop", "web"), "NoEndpoints"},
		"but a selector that fits no member":                 {decided("", "LabelsMismatch", "NoMemberFits", ""), web, "NoMemberFits"},
		"but a policy that does not list it": {func(h *stored) {
			h.add(parse[corev1alpha1.FederatedCluster](t, `{metadata: {name: lima}}`))
			decided("placement: [{cluster: lima}]", "NotReady", "NoMemberFits", "")(h)
		}, web, "NoMemberFits"},
		"but an override for it that fails":        {decided("", "Weighted", "OverrideFailed", "oslo"), web, "OverrideFailed"},
		"but a Placement without its Location":     {placement("LocationNotFound"), edge, "LocationNotFound"},
		"but a service's own fault, and only once": {exposed("ServiceAppliedFailed"), service, "ServiceAppliedFailed"},
	} {
		t.Run(name, func(t *testing.T) {
			hub := healthyHub(t)
			hub.setMember(t, `{type: Ready, status: Unknown, reason: ClusterNotReachable}`)
			tt.change(hub)
			s := hub.state(t)
			want, effects := []string{"oslo ClusterNotReachable"}, []string{"why"}
			if tt.also != "" {
				want, effects = append(want, tt.object.Name+" "+tt.also), nil
			}
			assert.Equal(t, want, reasons(s.Fleet().Problems))
			d := s.Diagnose(tt.object)
			assert.Subset(t, s.Fleet().Problems, d.Problems)
			assert.Contains(t, reasons(d.Problems), want[len(want)-1])
			assert.Equal(t, effects, d.Effects)
		})
	}
}

func TestWhatTheHubDoesNotSendIsAProblemOnlyIfAMemberLacksIt(t *testing.T) {
	for name, tt := range map[string]struct {
		fault corev1alpha1.CopyProblem
		want  []string
	}{
		"an ordinary rollout":              {},
		"pods that fail for another cause": {corev1alpha1.CopyProblem{Reason: "CrashLoopBackOff", Message: "exit 1"}, []string{"web CrashLoopBackOff"}},
		"pods that wait for it":            {corev1alpha1.CopyProblem{Reason: "FailedMount", Message: `secret "keys" not found`}, []string{"web FailedMount", "web DependencyNotPropagated"}},
		"a pull without its secret":        {corev1alpha1.CopyProblem{Reason: "ImagePullBackOff", Message: "denied"}, []string{"web ImagePullBackOff", "web DependencyNotPropagated"}},
	} {
		t.Run(name, func(t *testing.T) {
			hub := healthyHub(t)
			hub.report = `{"spec": {"replicas": 2}}`
			hub.federated.Spec.Template.Raw = []byte(`{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"},
				"spec": {"template": {"spec": {"imagePullSecrets": [{"name": "registry"}]}}}}`)
			hub.federated.Spec.Needs = []corev1alpha1.Need{{Kind: "Secret", Namespace: "shop", Name: "keys"}, {Kind: "Secret", Namespace: "shop", Name: "registry"}}
			if tt.fault.Reason != "" {
				hub.federated.Status.Clusters[0].Problems = []corev1alpha1.CopyProblem{tt.fault}
			}
			assert.Equal(t, tt.want, reasons(hub.state(t).Fleet().Problems))
		})
	}
}

func TestAnAPIThatFailsDiscoveryIsAProblemIfTheHubNeedsIt(t *testing.T) {
	for api, want := range map[string][]string{"apps/v1": {"oslo GroupDiscoveryFailed"}, "metrics.k8s.io/v1beta1": nil, "other.apps/v1": nil} {
		hub := healthyHub(t)
		hub.setMember(t, fmt.Sprintf(`{type: Ready, status: "True"}, {type: APIsDiscovered, status: "False", reason: GroupDiscoveryFailed, message: "Discovery of %s, x.io/v1 fails"}`, api))
		assert.Equal(t, want, reasons(hub.state(t).Fleet().Problems), api)
	}
}

func TestARemovalThatWaitsIsListedAndAProblemOnlyIfBlocked(t *testing.T) {
	hub := healthyHub(t)
	hub.federated.Spec.Placements, hub.federated.Spec.Withdrawn = nil, []corev1alpha1.Withdrawal{{Cluster: "oslo"}}
	entry := &hub.federated.Status.Clusters[0]
	entry.Status, entry.Message = corev1alpha1.WaitingForRemoval, "It stays while pod/a there may still use it."
	fleet := hub.state(t).Fleet()
	assert.Equal(t, []Removal{{Ref: web, Member: "oslo", Message: entry.Message}}, fleet.Removals)
	assert.Empty(t, fleet.Problems)

	entry.Problems = []corev1alpha1.CopyProblem{{Reason: health.ReasonRemovalBlocked, Message: "why"}}
	assert.Equal(t, []Problem{{Warning, web, "oslo", "RemovalBlocked", "why"}}, hub.state(t).Fleet().Problems)
}

func TestTwoConditionsThatSayTheSameAreOneProblem(t *testing.T) {
	hub := healthyHub(t)
	hub.add(parse[networkingv1alpha1.MultiClusterService](t, `{metadata: {namespace: shop, name: web}, status: {conditions: [
		{type: ServiceApplied, status: "False", reason: First, message: "No member is named olso. Join it."},
		{type: EndpointSliceDispatched, status: "False", reason: Second, message: "No member is named olso."},
		{type: EndpointsReachable, status: "False", reason: Third, message: "Pod ranges overlap."}]}}`))
	assert.Equal(t, []string{"web First", "web Third"}, reasons(hub.state(t).Fleet().Problems))
}
