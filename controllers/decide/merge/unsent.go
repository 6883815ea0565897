package merge

import (
	"slices"
)

// replacedValues returns the texts and numbers in a map that an edit on the hub changes or removes.
func (m *merger) replacedValues(at place) (replaced []any) {
	for name, value := range at.live.fields() {
		switch value.(type) {
		case string, int64:
			if sent, wanted := at.sent.field(name), at.wanted.field(name); sent != nil && !sent.cut && sent.is(value, false) && !wanted.equal(some(value)) {
				replaced = append(replaced, value)
			}
		}
	}
	return replaced
}

// derivedFrom reports whether a field is a default that the member copied from a replaced value beside it, as it does a port's
// targetPort, and serviceAccount from serviceAccountName. If it stayed, the old value would go on counting.
func (m *merger) derivedFrom(replaced []any, at place) bool {
	isDefault := !at.wanted.present && !at.stays && at.owners.only(isHubExactly) && !m.retains(at.path)
	return isDefault && slices.Contains(replaced, at.live.value)
}

// unsent says what becomes of a value in the member that the hub does not send.
func (m *merger) unsent(at place) maybe {
	if !hasChildren(at.live.value) {
		return m.unsentValue(at)
	}
	before := len(m.reverts)
	var kept maybe
	if at.live.fields() != nil {
		if at.orphanOf == nil && m.withdrawn(at) {
			at.orphanOf = &at.path
		}
		kept = some(m.fields(at))
	} else {
		kept = some(m.entries(at))
	}
	if hasChildren(kept.value) {
		return kept
	}
	// One addition is one revert, however many fields it has.
	if len(m.reverts) > before {
		m.reverts = append(m.reverts[:before], Revert{Path: at.path.dotted, Manager: m.reverts[before].Manager, Added: true})
	}
	return maybe{}
}

func (m *merger) unsentValue(at place) maybe {
	switch {
	case m.yielded(at):
		return at.live
	case m.withdrawn(at), m.dropsOrphan(at):
		return maybe{}
	case at.stays, at.live.value == nil:
		return at.live
	case m.Whole && m.hasAccepted && at.live.equal(at.accepted):
		// The hub's last write did not rid the copy of it, so it is a default.
		return at.live
	case m.Whole:
		m.revert(at, true)
		return maybe{}
	case at.owners.only(m.byHand) && !at.live.equal(at.accepted):
		// A person who changes a controller's addition takes it over, so that one is put back.
		m.revert(at, !at.accepted.present)
		return at.accepted
	}
	return at.live
}

// yielded reports whether a controller's value has been standing in place of the hub's. It outlasts that placeholder.
func (m *merger) yielded(at place) bool {
	if !at.stays || at.sent == nil || at.sent.cut || at.sent.is(at.live.value, true) {
		return false
	}
	byController := at.owners.only(func(o owner) bool { return !isHub(o) && !m.byHand(o) && !o.lumped })
	return byController && at.live.equal(at.accepted)
}

// withdrawn reports whether the hub sent a value that it no longer sends. Without a record, the managed fields have to tell.
func (m *merger) withdrawn(at place) bool {
	switch {
	case at.sent != unrecorded:
		return at.sent != nil
	case at.path.fields[0] == "metadata":
		return false
	case m.untracked:
		return !at.stays || m.hasRecord
	case m.formerAuthor != "" && !at.stays && at.accepted.present:
		// The adoption removed what the hub did not send, and left the rest under the names of those who first wrote it.
		return at.owners.only(func(o owner) bool { return isHub(o) || o.manager == m.formerAuthor || ByHand(o.manager) })
	}
	return at.owners.only(isHub)
}

// dropsOrphan reports whether someone's addition goes along with a map that the hub has stopped sending.
func (m *merger) dropsOrphan(at place) bool {
	switch {
	case at.orphanOf == nil, at.stays:
		return false
	case m.refusedAround(*at.orphanOf), at.owners.only(isHubExactly):
		// What is under the hub's name and was not sent is a default.
		return true
	}
	return m.Sectioned && len(at.owners) == 0
}
