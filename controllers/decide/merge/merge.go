// Package merge writes the hub's version of an object over its copy in a member.
//
// The hub owns the fields that it sends, and no others. What it sends is put
// back, and what it stops sending is removed. What the member's controllers and
// webhooks add stays, and what a person adds with kubectl is undone.
//
// Managed fields tell who wrote a value, and a record on the copy tells what the
// hub sent. No schema is needed, so custom resources fare as built-in kinds do.
package merge

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Rules say where an object departs from the general rule. The functions are given the names of the fields that lead to a value.
type Rules struct {
	// Retained are the dotted paths that are left to the member.
	Retained []string
	// Secret keeps values out of the record.
	Secret bool
	// Whole says that whatever others add is undone, unless it stays.
	Whole bool
	// Stays reports whether a person's addition stays too. It may be nil.
	Stays func(fields []string) bool
	// Yields reports whether the member's value beats the hub's. It may be nil.
	Yields func(Clash) bool
	// Sectioned says that what a webhook filled into a map goes when the hub stops sending that map.
	Sectioned bool
}

// Clash is a field that the hub sends, and that has another value in the member.
type Clash struct {
	Fields       []string
	Wanted, Live any
	// Resent says that the hub has sent this value before, and ByHand that a person has changed it.
	Resent, ByHand bool
}

// Live is the copy in the member, and what is known of how it came to be so.
type Live struct {
	Object        map[string]any
	ManagedFields []metav1.ManagedFieldsEntry
	// Record is from Rules.Record, for the last write. It may be empty.
	Record string
	// Accepted is the copy when it was last known to be in order, or nil. It tells what the member's admission made of
	// the hub's values, and which entries of an atomic list were there before a person wrote to it.
	Accepted map[string]any
	// Unchanged says that the hub wants what it wanted at the last write.
	Unchanged bool
	// Adopted says that someone else made the object. Until there is a record, that author's fields count as a person's.
	Adopted bool
	// Refused are the fields, as an API server names them, for which the member has found the merged object invalid.
	Refused []string
}

// Revert is a change by someone else that a merge undoes.
type Revert struct {
	// Path is as Rules.Retained takes it.
	Path string
	// Manager is empty if it is not known, as after a removal.
	Manager string
	// Added says that the hub does not send the field.
	Added bool
}

// Merge returns what the member should hold. The result shares values with the arguments, and changes neither.
func (r Rules) Merge(wanted map[string]any, live Live) (map[string]any, []Revert) {
	m := &merger{Rules: r, unchanged: live.Unchanged, refused: withoutIndexes(live.Refused)}
	root := place{wanted: some(wanted), live: some(live.Object), owners: ownersOf(live.ManagedFields)}
	m.untracked = len(root.owners) == 0
	if live.Adopted {
		m.formerAuthor = root.owners.author()
	}

	sent, retainedSum := parseRecord(live.Record)
	switch {
	case sent != nil:
		root.sent, m.hasRecord = sent, true
	case live.Unchanged:
		root.sent, retainedSum = r.tree(wanted), r.retainedSum()
	default:
		root.sent, retainedSum = unrecorded, r.retainedSum()
		m.author = m.formerAuthor
	}
	// What was in order while a path was retained need not be so now. An edit of an object that the hub owns whole sets all of it.
	if live.Accepted != nil && retainedSum == r.retainedSum() && (live.Unchanged || !r.Whole) {
		root.accepted, m.hasAccepted = some(live.Accepted), true
	}

	merged := m.fields(root)
	if live.Adopted && root.sent == unrecorded {
		return merged, nil
	}
	return merged, m.reverts
}

type merger struct {
	Rules
	unchanged, hasRecord, hasAccepted bool
	// untracked says that the copy has no managed fields.
	untracked bool
	// formerAuthor made an object that was adopted. author is the same while there is no record, and empty after that.
	formerAuthor, author string
	refused              []string
	reverts              []Revert
}

func (r Rules) retains(at path) bool { return !at.ended && slices.Contains(r.Retained, at.dotted) }

func (m *merger) revert(at place, added bool) {
	// The entries of a list without names share one path.
	revert := Revert{Path: at.path.dotted, Manager: at.owners.writer(), Added: added}
	if len(m.reverts) == 0 || m.reverts[len(m.reverts)-1] != revert {
		m.reverts = append(m.reverts, revert)
	}
}

func (m *merger) merge(at place) maybe {
	switch {
	case at.wanted.equal(at.live):
		return at.live
	case m.retains(at.path):
		// The hub's value is only where the member's starts from.
		if !at.live.present && (at.sent == nil || (at.sent == unrecorded && !m.unchanged)) {
			return at.wanted
		}
		return at.live
	case !at.wanted.present:
		return m.unsent(at)
	case at.wanted.value == nil && at.live.present:
		// A null is how Kubernetes writes some fields that are not set.
		if at.sent.is(nil, false) {
			at.sent = nil
		}
		if kept := m.unsent(at); kept.present {
			return kept
		}
		return at.wanted
	}

	resent := at.sent.is(at.wanted.value, m.unchanged)
	if resent && m.admitted(at) {
		return at.live
	}
	if resent && at.sent.cut && at.sent != unrecorded && at.path.fields[0] != "metadata" {
		// What the record had no room for is what the hub still wants.
		at.sent = m.node(at.wanted.value, at.path, -1)
	}
	switch {
	case at.wanted.fields() != nil && at.live.fields() != nil:
		return some(m.fields(at))
	case at.wanted.entries() != nil && at.live.entries() != nil:
		return some(m.entries(at))
	case at.live.present && m.Yields != nil && m.Yields(Clash{at.path.fields, at.wanted.value, at.live.value, resent, at.owners.only(m.byHand)}):
		return at.live
	case resent && (at.live.present || at.wanted.value != nil):
		m.revert(at, false)
	}
	return at.wanted
}

// admitted reports whether a value is what the member's defaults and webhooks made of the hub's. Writing it again would change nothing, or
// undo what happens only at creation.
func (m *merger) admitted(at place) bool {
	if at.path.fields[0] == "metadata" {
		return false
	}
	if m.hasAccepted {
		return at.live.equal(at.accepted)
	}
	// Admission leaves a field under its writer's name. So does "kubectl scale" before Kubernetes 1.22, which is why only text counts.
	_, text := at.live.value.(string)
	// Without a checksum, as in a Secret, the value may be from a write that the hub never heard the answer to.
	return text && !m.Whole && at.owners.only(isHubExactly) && at.sent.is(at.wanted.value, false)
}

func (m *merger) fields(at place) map[string]any {
	names := slices.AppendSeq(slices.Collect(maps.Keys(at.wanted.fields())), maps.Keys(at.live.fields()))
	slices.Sort(names)
	merged, replaced := map[string]any{}, m.replacedValues(at)
	for _, name := range slices.Compact(names) {
		child := place{
			path: at.path.field(name), wanted: at.wanted.field(name), live: at.live.field(name), accepted: at.accepted.field(name),
			sent: at.sent.field(name), owners: at.owners.field(name), orphanOf: at.orphanOf,
		}
		child.stays = at.stays || (m.Stays != nil && m.Stays(child.path.fields))
		if m.derivedFrom(replaced, child) {
			continue
		}
		if result := m.merge(child); result.present {
			merged[name] = result.value
		}
	}
	m.dropRivals(at, merged)
	return merged
}

func (m *merger) byHand(o owner) bool {
	return ByHand(o.manager) || (m.author != "" && o.manager == m.author)
}
