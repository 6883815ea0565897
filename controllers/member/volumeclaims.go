package member

import "github.com/flotilla-sh/flotilla/controllers/decide"

// Claims returns what is known of the volume claims in a namespace. Callers must not change it.
func (m *Member) Claims(namespace string) decide.Claims { return m.inventory.Claims(namespace) }

// Claims returns what is known of a namespace's volume claims in a member. Callers must not change it.
func (s *sessions) Claims(member, namespace string) decide.Claims {
	if session, reachable := s.Get(member); reachable {
		return session.Claims(namespace)
	}
	return decide.Claims{State: decide.ClaimsUnknown}
}

// OnClaims calls changed when Claims may have a new answer for a namespace. An empty namespace
// stands for all: a session has started, or the claims have become known or unknown. changed must not block.
func (s *sessions) OnClaims(changed func(member, namespace string)) { s.claims.add(changed) }
