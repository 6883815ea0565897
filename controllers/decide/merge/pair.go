package merge

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/pmezard/go-difflib/difflib"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// none is the index of an entry that has no counterpart.
const none = -1

// mostComparisons bounds the search for changed entries in a very long list. Past it, such an entry counts as one removed and one added.
const mostComparisons = 200_000

// pairing says which entries are the same entry in the versions of one list.
type pairing struct {
	key func(entry any) fieldpath.PathElement
	// liveOf and acceptedOfWanted go by the index of a wanted entry, and acceptedOfLive by that of a live one.
	liveOf, acceptedOfWanted, acceptedOfLive []int
	sentWanted, sentLive                     []*node
}

// version is one version of a list, and which of the sent entries each of its entries is.
type version struct {
	entries []any
	prints  []string
	// sent is the index of the sent entry that an entry is, and intact says that it has not changed.
	sent   []int
	intact []bool
}

// pair goes by the list's keys in the member. Most lists have none, so it also goes by what each entry was when it was sent.
func (m *merger) pair(at place) pairing {
	known := at.sent == nil || !at.sent.cut
	var sent []*node
	if !known {
		sent = Rules{}.node(at.wanted.value, path{}, -1).children
	} else if at.sent != nil {
		sent = at.sent.children
	}
	wanted, accepted, live := newVersion(at.wanted), newVersion(at.accepted), newVersion(at.live)
	wanted.align(sent, nil)
	accepted.align(sent, nil)
	live.align(sent, accepted.additions())

	p := pairing{key: at.owners.entryKey()}
	// The same word twice in a command line is two words.
	last := at.path.fields[len(at.path.fields)-1]
	repeats := last == "args" || last == "command"
	p.liveOf = p.match(wanted, live, !repeats)
	p.acceptedOfWanted = p.match(wanted, accepted, !repeats)
	p.acceptedOfLive = p.match(live, accepted, true)

	nodes := func(v version) []*node {
		found := make([]*node, len(v.entries))
		for i, s := range v.sent {
			if !known {
				found[i] = unrecorded
			} else if s != none {
				found[i] = sent[s]
			}
		}
		return found
	}
	p.sentWanted, p.sentLive = nodes(wanted), nodes(live)
	return p
}

func newVersion(list maybe) version {
	v := version{entries: list.entries()}
	for _, entry := range v.entries {
		v.prints = append(v.prints, printOf(checksum(entry)))
	}
	return v
}

func printOf(sum uint32) string { return strconv.FormatUint(uint64(sum), 36) }

// additions are the prints of the entries that the hub did not send.
func (v version) additions() sets.Set[string] {
	prints := sets.New[string]()
	for i, s := range v.sent {
		if s == none {
			prints.Insert(v.prints[i])
		}
	}
	return prints
}

// align finds each sent entry: as it was, or else in the entry of the same name, or of none, that is most like it.
// An entry among additions is known to be someone else's.
func (v *version) align(sent []*node, additions sets.Set[string]) {
	sentPrints := make([]string, len(sent))
	for s, n := range sent {
		if len(n.children) == 0 || n.whole != 0 {
			sentPrints[s] = printOf(cmp.Or(n.whole, n.sum))
			continue
		}
		// Lists seldom move, so the search starts at the entry's own place.
		for offset := range v.entries {
			if i := (s + offset) % len(v.entries); n.key == keyOf(nameOf(v.entries[i])) && n.is(v.entries[i], false) {
				sentPrints[s] = v.prints[i]
				break
			}
		}
	}
	v.sent = slices.Repeat([]int{none}, len(v.entries))
	matchEqual(v.sent, v.prints, sentPrints)
	v.intact = make([]bool, len(v.entries))
	for i, s := range v.sent {
		v.intact[i] = s != none
	}

	comparisons := 0
	for s, found := range invert(v.sent, len(sent)) {
		if found != none {
			continue
		}
		if comparisons += len(v.entries); comparisons > mostComparisons {
			return
		}
		best, bestLikeness := none, -1
		for i, entry := range v.entries {
			if v.sent[i] != none || sent[s].key != keyOf(nameOf(entry)) || additions.Has(v.prints[i]) {
				continue
			}
			if likeness := sent[s].likeness(entry); likeness > bestLikeness || (likeness == bestLikeness && i <= s) {
				best, bestLikeness = i, likeness
			}
		}
		if best != none {
			v.sent[best] = s
		}
	}
}

// match gives each entry of x its index in y. With byContent, an entry that was not sent as it is matches one of y that looks the same.
func (p pairing) match(x, y version, byContent bool) []int {
	matches := slices.Repeat([]int{none}, len(x.entries))
	by := func(label func(v version, i int) string) {
		labels := func(v version) []string {
			all := make([]string, len(v.entries))
			for i := range all {
				all[i] = label(v, i)
			}
			return all
		}
		matchEqual(matches, labels(x), labels(y))
	}
	bySent := func(v version, i int) string {
		if v.sent[i] == none {
			return ""
		}
		return strconv.Itoa(v.sent[i])
	}

	if p.key != nil {
		by(func(v version, i int) string { return p.key(v.entries[i]).String() })
	}
	takenInY := invert(matches, len(y.entries))
	placeInY := map[int]int{}
	for j, s := range y.sent {
		placeInY[s] = j
	}
	for i, s := range x.sent {
		if j, found := placeInY[s]; found && x.intact[i] && matches[i] == none && takenInY[j] == none {
			matches[i] = j
		}
	}
	if byContent {
		by(func(v version, i int) string { return v.prints[i] })
	}
	by(bySent)
	if p.key == nil {
		by(func(v version, i int) string { return nameOf(v.entries[i]) })
	}
	return matches
}

// matchEqual adds to matches the entries that are still free and have the same label, which is not empty.
// Runs go first, so that a word which a command line repeats stays with its neighbours.
func matchEqual(matches []int, xs, ys []string) {
	taken := invert(matches, len(ys))
	// Marks that differ keep apart what must not match.
	free := func(labels []string, partners []int, mark string) []string {
		labels = slices.Clone(labels)
		for i, label := range labels {
			if label == "" || partners[i] != none {
				labels[i] = mark
			}
		}
		return labels
	}
	xs, ys = free(xs, matches, "\x00x"), free(ys, taken, "\x00y")
	for _, run := range difflib.NewMatcherWithJunk(xs, ys, false, nil).GetMatchingBlocks() {
		for offset := range run.Size {
			matches[run.A+offset], ys[run.B+offset] = run.B+offset, "\x00y"
		}
	}
	moved := map[string][]int{}
	for j, label := range ys {
		moved[label] = append(moved[label], j)
	}
	for i, label := range xs {
		if places := moved[label]; matches[i] == none && len(places) > 0 {
			matches[i], moved[label] = places[0], places[1:]
		}
	}
}
