package schedule

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/message"
)

// draft is a decision in the making.
type draft struct {
	mode    corev1alpha1.SchedulingMode
	total   int64
	entries map[string]corev1alpha1.MemberDecision
	// nothingFits says why no member could be chosen; "" if one was.
	nothingFits string
}

func newDraft(w *workload) *draft {
	return &draft{mode: w.mode, total: w.total, entries: map[string]corev1alpha1.MemberDecision{}}
}

func (d *draft) choose(name string, replicas *int64, v verdict) {
	d.entries[name] = corev1alpha1.MemberDecision{Cluster: name, Chosen: true, Replicas: replicas, Reason: v.reason, Message: v.message}
}

func (d *draft) skip(name string, v verdict) {
	d.entries[name] = corev1alpha1.MemberDecision{Cluster: name, Reason: v.reason, Message: v.message}
}

// count returns how many members are chosen and how many replicas they hold.
func (d *draft) count() (members, replicas int64) {
	for _, entry := range d.entries {
		if entry.Chosen {
			members++
			replicas += ptr.Deref(entry.Replicas, 0)
		}
	}
	return members, replicas
}

var (
	selectedVerdict = verdict{ReasonSelected, "fits the policy and gets the whole object"}
	stickyVerdict   = verdict{ReasonSticky, "stays because rescheduling is disabled"}
)

// place makes a new decision from all present inputs.
func place(ctx context.Context, w *workload, f fleet, why *triggers) (*draft, error) {
	d, err := placeAround(ctx, w, f, w.retained(f, why.rebalanceOrdered), why)
	if err == nil && d.nothingFits != "" && why.rebalanceOrdered && len(f.unmatched()) > 0 {
		// The work has nowhere to go, and the order does not wait for a member to turn up.
		return placeAround(ctx, w, f, w.retained(f, false), why)
	}
	if err == nil && d.nothingFits != "" {
		if lenient, found := f.withLastResorts(); found {
			return placeAround(ctx, w, lenient, w.retained(lenient, false), why)
		}
	}
	return d, err
}

// placeAround leaves the retained members as they are, and places what remains on the others.
func placeAround(ctx context.Context, w *workload, f, retained fleet, why *triggers) (*draft, error) {
	d := newDraft(w)
	rest := d.retain(w, retained)
	var others fleet
	for _, m := range f {
		switch {
		case !m.unmatched:
			others = append(others, m)
		case !retained.has(m.Name):
			others = append(others, m.withRejection(cmp.Or(m.rejected, verdict{ReasonLabelsMismatch, m.mismatch})))
		}
	}
	current := slices.DeleteFunc(slices.Clone(others), func(m *member) bool { return !m.before.Chosen })
	if w.sticky && d.stick(rest, others, current, why.rebalance) {
		return d, nil
	}

	s := &selection{workload: rest, stay: w.avoidDisruption() && !why.rebalance && !why.reranked, rejected: map[string]verdict{}}
	if err := s.run(ctx, others); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(current, func(m *member) bool { return m.running }) {
		s.rejectIfAllAway()
	}
	for name, v := range s.rejected {
		d.skip(name, v)
	}
	if w.divide {
		d.divide(rest, s.candidates, why.rebalance)
	} else {
		for _, c := range s.candidates {
			d.choose(c.Name, nil, selectedVerdict)
		}
	}
	d.keepOnFailedMembers(w, current)

	// Retained members take nothing over, so they do not count as members that fit.
	members, _ := d.count()
	scaledAway := w.divide && rest.total == 0 && w.total > 0
	if members == rest.retainedMembers && (members == 0 || (len(current) > 0 && !scaledAway)) {
		d.nothingFits = d.summarise(f)
		if !w.divide && slices.ContainsFunc(current, func(m *member) bool { return m.running }) {
			// Keeping a copy with no replicas would now mean starting all of them.
			current = slices.DeleteFunc(current, func(m *member) bool { return !m.running })
		}
		d.keepMembers(rest, current, false, func(m *member) verdict {
			return verdict{ReasonKept, "stays because no member fits; " + d.entries[m.Name].Message}
		})
	}
	return d, nil
}

// stick keeps a sticky workload on its members, but for the unmatched ones that were released. It reports false if it has none.
func (d *draft) stick(w *workload, f, current fleet, rebalance bool) bool {
	staying := w.withoutSurplus(slices.DeleteFunc(slices.Clone(current), func(m *member) bool { return m.unmatched }))
	if len(staying) == 0 && (w.retainedMembers == 0 || len(current) > 0) {
		return false
	}
	for _, m := range f {
		if m.unmatched {
			d.skip(m.Name, m.rejected)
		} else {
			d.skip(m.Name, verdict{ReasonSticky, "rescheduling is disabled, and it was not chosen at first"})
		}
	}
	d.keepMembers(w, staying, rebalance, func(*member) verdict { return stickyVerdict })
	return true
}

// keepOnFailedMembers gives failed members back the work that no other member took.
func (d *draft) keepOnFailedMembers(w *workload, current fleet) {
	stranded := verdict{ReasonStranded, "not ready, but no other member can take over"}
	for _, m := range current {
		members, replicas := d.count()
		switch {
		case m.rejected.reason != ReasonFailedOver:
		case w.maxClusters != nil && members >= *w.maxClusters:
		case !w.divide:
			d.choose(m.Name, nil, stranded)
		case replicas < w.total:
			d.choose(m.Name, new(min(m.current, w.total-replicas)), stranded)
		}
	}
}

// summarise groups the members by the reason they were left out.
func (d *draft) summarise(f fleet) string {
	if len(f) == 0 {
		return "the fleet has no members"
	}
	var messages []string
	names := map[string][]string{}
	for _, m := range f {
		text := d.entries[m.Name].Message
		if names[text] == nil {
			messages = append(messages, text)
		}
		names[text] = append(names[text], m.Name)
	}
	var parts []string
	for _, text := range messages[:min(len(messages), mostShown)] {
		parts = append(parts, fmt.Sprintf("%s: %s", message.List(names[text], ", ", mostShown), text))
	}
	if len(messages) > mostShown {
		parts = append(parts, "flotilla explain lists the rest")
	}
	return strings.Join(parts, "; ")
}

// mostShown keeps a message short however large the fleet is.
const mostShown = 3

// repeat repeats the previous decision for the members that remain.
func repeat(w *workload, f fleet) *draft {
	d := newDraft(w)
	if w.Previous != nil {
		d.mode, d.total = w.Previous.Mode, w.last.Total
	}
	for _, m := range f {
		if m.before.Cluster != "" {
			d.entries[m.Name] = m.before
		}
	}
	return d
}

// sameAs reports whether both give the same replicas to the same members, whatever their reasons.
func (d *draft) sameAs(previous *corev1alpha1.Decision) bool {
	before := chosen(previous)
	members, _ := d.count()
	return members == int64(len(before)) && !slices.ContainsFunc(before, func(old corev1alpha1.MemberDecision) bool {
		entry := d.entries[old.Cluster]
		return !entry.Chosen || !ptr.Equal(entry.Replicas, old.Replicas)
	})
}

func (d *draft) decision(w *workload, f fleet) *corev1alpha1.Decision {
	decision := &corev1alpha1.Decision{PolicyKind: w.PolicyKind, PolicyName: w.PolicyName, Mode: d.mode}
	members, replicas := d.count()
	if d.mode == corev1alpha1.SchedulingModeDivide {
		decision.Unplaced = max(0, d.total-replicas)
	}
	r := w.record()
	r.Total, r.Members = d.total, map[string]memberRecord{}
	r.Unfit = d.nothingFits != "" || members == 0 || (w.noScheduling && w.last.Unfit)
	r.Displaced = members == 0 && (w.last.Displaced || len(chosen(w.Previous)) > 0)
	// While copies only stay for want of a member, a value that no member has is still a new one.
	if r.Wanted = w.last.Wanted; !r.Unfit || members == 0 {
		r.Wanted = w.hashWanted()
	}
	for _, m := range f {
		entry, ok := d.entries[m.Name]
		if !ok {
			continue
		}
		entry = w.withMatch(m, entry)
		decision.Members = append(decision.Members, entry)
		if entry.Reason != ReasonNotInPlacement {
			r.Members[m.Name] = w.recordMember(m, entry)
		}
	}
	r.Departed = w.departed(f, decision.Members)
	decision.Triggers = r.encode()
	return decision
}

func chosen(decision *corev1alpha1.Decision) []corev1alpha1.MemberDecision {
	if decision == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(decision.Members), func(entry corev1alpha1.MemberDecision) bool { return !entry.Chosen })
}
