package schedule

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/utils/ptr"
)

// candidate is a member that passed every filter.
type candidate struct {
	*member
	score int64
}

// selection narrows the fleet down to the members that get the object.
type selection struct {
	*workload
	// stay keeps current members ahead of better ones when not all can be chosen.
	stay bool
	// feasible are the members that passed every filter, and candidates those of them that are selected so far.
	feasible   fleet
	candidates []candidate
	// rejected says why each member that is no candidate was left out.
	rejected map[string]verdict
}

func (s *selection) run(ctx context.Context, f fleet) error {
	var feasible fleet
	for _, m := range f {
		if objection := s.objection(m); objection.reason != "" {
			s.rejected[m.Name] = objection
		} else {
			feasible = append(feasible, m)
		}
	}
	if s.SkipWebhooks && s.plugins.firstWebhook != "" && len(feasible) > 0 {
		return SkippedWebhookError(s.plugins.firstWebhook)
	}
	feasible, err := s.filterByWebhook(ctx, feasible)
	if err != nil || len(feasible) == 0 {
		return err
	}

	s.feasible = feasible
	for _, m := range feasible {
		s.candidates = append(s.candidates, candidate{member: m})
	}
	for _, p := range s.plugins.scorers {
		var scores []int64
		if p.webhook == nil {
			scores = p.score(s.workload, feasible)
		} else if scores, err = s.scoreByWebhook(ctx, p, feasible); err != nil {
			return err
		}
		for i, score := range scores {
			s.candidates[i].score += p.weight * score
		}
	}

	for _, p := range s.plugins.selectors {
		if p.webhook == nil {
			p.pick(s)
		} else if err := s.selectByWebhook(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

// rejectIfAllAway keeps running work from moving to members of which none could start it.
func (s *selection) rejectIfAllAway() {
	if s.choosesAmongMembers() || slices.ContainsFunc(s.candidates, func(c candidate) bool { return c.ready || c.running }) {
		return
	}
	for _, c := range s.candidates {
		s.rejected[c.Name] = notReadyVerdict
	}
	s.candidates = nil
}

func (s *selection) sortByPriority() {
	if priorities := s.priorities(); len(priorities) > 0 || s.binpack() {
		for i := range s.candidates {
			s.candidates[i].score = priorities[s.candidates[i].Name]
		}
	}
	slices.SortFunc(s.candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(b.score, a.score), cmp.Compare(a.Name, b.Name))
	})
}

// cutToMaxClusters leaves the survivors in order of score, which Binpack follows.
func (s *selection) cutToMaxClusters() {
	slices.SortStableFunc(s.candidates, func(a, b candidate) int { return cmp.Compare(b.score, a.score) })
	if s.maxClusters == nil || *s.maxClusters-s.retainedMembers >= int64(len(s.candidates)) {
		return
	}
	ranked := slices.Clone(s.candidates)
	slices.SortStableFunc(ranked, func(a, b candidate) int {
		return cmp.Or(
			trueFirst(s.canHoldReplicas(a.member), s.canHoldReplicas(b.member)),
			trueFirst(s.stay && a.incumbent(), s.stay && b.incumbent()),
			trueFirst(!a.lacksNodes, !b.lacksNodes),
			trueFirst(!s.passesOver(a.member), !s.passesOver(b.member)),
			cmp.Compare(b.score, a.score),
			trueFirst(a.before.Chosen, b.before.Chosen),
		)
	})
	for _, c := range ranked[max(0, *s.maxClusters-s.retainedMembers):] {
		message := fmt.Sprintf("maxClusters is %d and others come first", *s.maxClusters)
		if *s.maxClusters <= 0 {
			message = fmt.Sprintf("maxClusters is %d", *s.maxClusters)
		}
		s.rejected[c.Name] = verdict{ReasonMaxClusters, message}
	}
	s.candidates = slices.DeleteFunc(s.candidates, func(c candidate) bool { return s.rejected[c.Name].reason != "" })
}

// passesOver reports whether a member ranks low for being behind. That must not take its place from one that runs the workload,
// which only failover may do. With stay, those that hold a place are ranked first anyway.
func (s *selection) passesOver(m *member) bool {
	return m.behind && (s.stay || !m.running || slices.Contains(s.Undelivered, m.Name))
}

func (w *workload) canHoldReplicas(m *member) bool {
	if !w.divide {
		return true
	}
	b := w.bounds(m)
	weightless := !w.binpack() && w.staticWeights() && ptr.Deref(w.preferences(m.Name).Weight, 0) == 0
	return min(b.Max, b.Limit) > 0 && (!weightless || b.Min > 0)
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
