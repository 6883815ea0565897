package merge

import (
	"slices"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// entries merges a list. The hub's entries come in the hub's order. Others stay at the front, at the end, or behind the entry that they followed.
func (m *merger) entries(at place) []any {
	p := m.pair(at)
	wanted, live, accepted := at.wanted.entries(), at.live.entries(), at.accepted.entries()
	child := func(w, l, a int) place {
		c := place{wanted: entryAt(wanted, w), live: entryAt(live, l), accepted: entryAt(accepted, a), stays: at.stays, orphanOf: at.orphanOf}
		if c.live.present {
			c.path, c.sent = at.path.entry(c.live.value), p.sentLive[l]
			var element fieldpath.PathElement
			if p.key != nil {
				element = p.key(c.live.value)
			}
			c.owners = at.owners.child(element)
		} else {
			c.path, c.sent = at.path.entry(c.wanted.value), p.sentWanted[w]
			if at.owners.atomic() {
				// Whoever wrote an atomic list last has taken the entry out.
				c.owners = at.owners
			}
		}
		return c
	}

	// following has the others' entries by the index of the hub's entry before them.
	wantedOf, following := invert(p.liveOf, len(live)), map[int][]any{}
	previous, inOrder := none, true
	for l := range live {
		if w := wantedOf[l]; w != none {
			previous, inOrder = w, inOrder && w > previous
		} else if kept := m.unsentEntry(child(none, l, p.acceptedOfLive[l])); kept.present {
			following[previous] = append(following[previous], kept.value)
		}
	}
	if !inOrder && at.sent.is(at.wanted.value, m.unchanged) {
		m.revert(at, false)
	}

	merged := append([]any{}, following[none]...)
	for w := range wanted {
		if result := m.merge(child(w, p.liveOf[w], p.acceptedOfWanted[w])); result.present {
			merged = append(merged, result.value)
		}
		if w != previous {
			merged = append(merged, following[w]...)
		}
	}
	if previous != none {
		merged = append(merged, following[previous]...)
	}
	return merged
}

// unsentEntry says what becomes of a list entry that the hub does not send. An entry goes whole, since a part of one means nothing.
func (m *merger) unsentEntry(at place) maybe {
	foreign := m.Whole || at.owners.only(m.byHand)
	switch {
	case m.retains(at.path):
		return at.live
	case m.withdrawn(at), m.dropsOrphan(at):
		return maybe{}
	case foreign && !at.accepted.present && !at.stays:
		m.revert(at, true)
		return maybe{}
	}
	at.sent, at.orphanOf = nil, nil
	return m.unsent(at)
}

func entryAt(entries []any, index int) maybe {
	if index == none {
		return maybe{}
	}
	return some(entries[index])
}

// invert turns each x's index among the ys into each y's index among the xs.
func invert(indexes []int, length int) []int {
	inverse := slices.Repeat([]int{none}, length)
	for x, y := range indexes {
		if y != none {
			inverse[y] = x
		}
	}
	return inverse
}
