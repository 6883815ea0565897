package member

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Claims returns the namespace's bound volume claims, sorted by name, which callers must not change. Only name, owners,
// phase and the movable annotation are kept. current is false until they have been listed, and while their watch fails.
func (m *Member) Claims(namespace string) (claims []*corev1.PersistentVolumeClaim, current bool) {
	return m.inventory.Claims(namespace)
}

// OwnedStatefulSets returns the namespace's StatefulSets that have an owner and use claims, as far as they can be listed.
// Only name, owners and what resource.UsesClaim reads are kept. They are as current as Claims says.
func (m *Member) OwnedStatefulSets(namespace string) []*unstructured.Unstructured {
	return m.inventory.OwnedStatefulSets(namespace)
}

// ClaimsForbidden reports whether the member refuses to show its volume claims. It is Ready all the same.
func (m *Member) ClaimsForbidden() bool { return m.inventory.ClaimsForbidden() }

// OnClaims calls changed when Member.Claims may have a new answer for a namespace. An empty namespace
// stands for all: a session has started, or the claims have become known or unknown. changed must not block.
func (s *sessions) OnClaims(changed func(member, namespace string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claims = append(s.claims, changed)
}

func (s *sessions) claimsChanged(member, namespace string) {
	s.mu.RLock()
	listeners := s.claims
	s.mu.RUnlock()
	for _, changed := range listeners {
		changed(member, namespace)
	}
}
