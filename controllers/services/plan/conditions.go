package plan

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
)

// findings gathers what keeps a condition from being true.
type findings struct {
	sentences, waiting, paused []string
	// unready counts the sentences that only say that a member is not ready.
	unready  int
	warnings map[string]string
}

func (f *findings) add(format string, args ...any) {
	if sentence := fmt.Sprintf(format, args...); !slices.Contains(f.sentences, sentence) {
		f.sentences = append(f.sentences, sentence)
	}
}

func (f *findings) notReady(member string) {
	before := len(f.sentences)
	f.add("%s is not ready.", member)
	f.unready += len(f.sentences) - before
}

// warn adds a sentence, and an event with the same text.
func (f *findings) warn(reason, format string, args ...any) {
	f.add(format, args...)
	if f.warnings == nil {
		f.warnings = map[string]string{}
	}
	f.warnings[reason] = fmt.Sprintf(format, args...)
}

func (f *findings) condition(kind, success string) Condition {
	if len(f.waiting) > 0 {
		f.add("Waiting for %s.", joinNames(sets.List(sets.New(f.waiting...))))
	}
	reason := kind + "Failed"
	if f.unready == len(f.sentences) {
		reason = string(corev1alpha1.ClusterNotReady)
	}
	if len(f.paused) > 0 {
		if len(f.sentences) == 0 {
			reason = string(corev1alpha1.WaitingForResume)
		}
		f.add("Waiting for %s to be resumed.", joinNames(sets.List(sets.New(f.paused...))))
	}
	if len(f.sentences) == 0 {
		return Condition{Condition: condition(kind, true, kind+"Succeed", success)}
	}
	return Condition{Condition: condition(kind, false, reason, strings.Join(f.sentences, " ")), Waiting: len(f.waiting) > 0, Warnings: f.warnings}
}

// Conditions returns ServiceApplied, EndpointSliceDispatched and EndpointsReachable.
func (c CrossCluster) Conditions() []Condition {
	return []Condition{c.applied(), c.dispatched(), c.reachable()}
}

const noHubService = "The hub has no Service of this name. Create it in this namespace."

func (c CrossCluster) applied() Condition {
	var f findings
	members, unknown := c.involved()
	if len(unknown) > 0 {
		f.warn(networkingv1alpha1.EventReasonClusterNotFound, "No member is named %s. Join it, or take it off the list. Until then, a member with a like name keeps its part.", joinNames(unknown))
	}
	switch {
	case c.Service == nil:
		f.add(noHubService)
		members = nil
	case len(members)+len(unknown) == 0:
		f.add("The fleet has no members.")
	}
	for _, m := range members {
		switch entry := c.delivery(m.Name); {
		case !m.Ready:
			f.notReady(m.Name)
		case c.Federated == nil || c.Federated.Status.SyncedGeneration != c.Federated.Generation,
			entry.Status == corev1alpha1.PendingCreate, entry.Status == corev1alpha1.ClusterNotReady, entry.Status == corev1alpha1.WaitingForTurn:
			f.waiting = append(f.waiting, m.Name)
		case entry.Status == corev1alpha1.WaitingForResume:
			f.paused = append(f.paused, m.Name)
		case entry.Status != corev1alpha1.ClusterPropagationOK:
			f.add("%s (%s): %s", m.Name, entry.Status, entry.Message)
		}
	}
	return f.condition(networkingv1alpha1.MCSServiceAppliedConditionType, "The Service is in every provider and consumer.")
}

func (c CrossCluster) dispatched() Condition {
	var f findings
	switch members, unknown := c.involved(); {
	case c.Service == nil:
		f.add(noHubService)
	case c.Service.Spec.Type == corev1.ServiceTypeExternalName:
		f.add("An ExternalName Service has no endpoints to copy.")
	case len(members)+len(unknown) == 0:
		f.add("The fleet has no members.")
	default:
		if len(unknown) > 0 {
			f.add("No member is named %s.", joinNames(unknown))
		}
		if _, unmatched := c.ports(c.Service); len(unmatched) > 0 {
			f.add("In spec.ports, %s matches no port of the Service.", joinNames(unmatched))
		}
		for _, m := range c.selected(c.Spec.Providers()) {
			c.checkProvider(&f, m)
		}
		for _, m := range c.selected(c.Spec.Consumers()) {
			c.checkConsumer(&f, m)
		}
		if simulatedProviders := c.simulatedProviders(); len(simulatedProviders) > 0 {
			f.add("%s", simulatedOnly(simulatedProviders))
		}
	}
	return f.condition(networkingv1alpha1.EndpointSliceDispatched, "Every consumer has the endpoints of every provider.")
}

// available reports whether a member can take part, and notes why if not.
func (c CrossCluster) available(f *findings, m Participant) bool {
	switch status := c.delivery(m.Name).Status; {
	case !m.Ready:
		f.notReady(m.Name)
	case m.Incompatible:
		f.warn(networkingv1alpha1.EventReasonAPIIncompatible, "%s serves no EndpointSlices. It needs Kubernetes 1.17 or later, with discovery.k8s.io enabled.", m.Name)
	case status == corev1alpha1.PendingCreate || status == corev1alpha1.ClusterNotReady || status == corev1alpha1.WaitingForTurn:
		f.waiting = append(f.waiting, m.Name)
	case status == corev1alpha1.WaitingForResume:
		f.paused = append(f.paused, m.Name)
	case status != corev1alpha1.ClusterPropagationOK:
		f.add("The Service is not applied in %s.", m.Name)
	default:
		return true
	}
	return false
}

func (c CrossCluster) checkProvider(f *findings, m Participant) {
	switch {
	case !c.available(f, m):
	case m.ReadErr != nil:
		f.add("The endpoints in %s cannot be read: %v.", m.Name, m.ReadErr)
	case !m.Listed:
		f.waiting = append(f.waiting, m.Name)
	default:
		if m.InvalidAddresses {
			f.add("Some addresses in %s are left out: they %s", m.Name, notPodAddresses)
		}
		if unpaired := c.unpairedPorts(m); len(unpaired) > 0 {
			f.add("The Service has no port %s, as %s does. Ports are paired by name and protocol, so make them equal.", joinNames(unpaired), m.Name)
		}
	}
}

func (c CrossCluster) checkConsumer(f *findings, m Participant) {
	switch {
	case !c.available(f, m):
	case m.AwaitsResume:
		f.paused = append(f.paused, m.Name)
	case m.WriteErr != nil:
		f.add("In %s, the hub could not %v.", m.Name, m.WriteErr)
	case !m.Dispatched:
		f.waiting = append(f.waiting, m.Name)
	}
}

// unpairedPorts are the provider's ports that no port of the Service pairs with.
func (c CrossCluster) unpairedPorts(m Participant) []string {
	unpaired := sets.New[string]()
	for _, slice := range m.Slices {
		for _, port := range slice.Ports {
			key := keyOf(port)
			if !slices.ContainsFunc(c.Service.Spec.Ports, func(p corev1.ServicePort) bool { return key == PortKey{p.Name, p.Protocol} }) {
				unpaired.Insert(fmt.Sprintf("%q (%s)", key.Name, key.Protocol))
			}
		}
	}
	return sets.List(unpaired)
}

// simulatedProviders returns the providers that are simulated, if some consumer is real and so does not get their endpoints.
func (c CrossCluster) simulatedProviders() []string {
	if !slices.ContainsFunc(c.selected(c.Spec.Consumers()), func(m Participant) bool { return !m.Simulated }) {
		return nil
	}
	var names []string
	for _, m := range c.selected(c.Spec.Providers()) {
		if m.Simulated {
			names = append(names, m.Name)
		}
	}
	return names
}

func (c CrossCluster) reachable() Condition {
	var providers []Provider
	waiting := false
	for _, m := range c.selected(c.Spec.Providers()) {
		waiting = waiting || m.Ready && !m.Listed && m.ReadErr == nil
		if c.participates(m.Name, true) {
			providers = append(providers, m.Provider)
		}
	}
	reach := Reachability(providers, c.simulatedProviders())
	result := Condition{Condition: reach, Waiting: waiting}
	if reach.Status == metav1.ConditionFalse {
		result.Warnings = map[string]string{reach.Reason: reach.Message}
	}
	return result
}
