package plan

import (
	"fmt"
	"strings"

	"github.com/flotilla-sh/flotilla/controllers/message"
)

// String is the plan for a terminal: the totals, the order of staged changes, then each object with its copies' diffs.
func (p *Plan) String() string {
	if !p.Changes() {
		return "Nothing would change in any member.\n"
	}
	var body strings.Builder
	for _, rollout := range p.Rollouts {
		body.WriteString("\n" + rollout.String())
	}
	if len(p.Objects) == 0 {
		return strings.TrimPrefix(body.String(), "\n")
	}
	counts := map[Action]int{}
	for _, object := range p.Objects {
		body.WriteString("\n" + object.Argument())
		if object.Namespace != "" {
			fmt.Fprintf(&body, " in %s", object.Namespace)
		}
		if len(object.MovesTo) > 0 {
			fmt.Fprintf(&body, " moves from %s to %s", strings.Join(object.MovesFrom, ", "), strings.Join(object.MovesTo, ", "))
		}
		body.WriteString("\n")
		for _, problem := range object.Problems {
			fmt.Fprintf(&body, "  ! %s\n", problem)
		}
		if object.DataLeft != "" {
			fmt.Fprintf(&body, "  ! %s\n", object.DataLeft)
		}
		if object.Staging != "" {
			fmt.Fprintf(&body, "  %s\n", object.Staging)
		}

		firstWith := map[string]string{}
		for _, effect := range object.Copies {
			counts[effect.Action]++
			fmt.Fprintf(&body, "  %s: %s", effect.Member, effect.Action)
			if effect.Message != "" {
				fmt.Fprintf(&body, " (%s)", effect.Message)
			}
			if first := firstWith[effect.Diff]; first != "" && effect.Diff != "" {
				fmt.Fprintf(&body, ", as in %s\n", first)
				continue
			}
			firstWith[effect.Diff] = effect.Member
			body.WriteString("\n")
			for line := range strings.Lines(effect.Diff) {
				body.WriteString("    " + line)
			}
		}
	}

	var totals []string
	for _, action := range []Action{Create, Change, Delete, Release} {
		if counts[action] > 0 {
			totals = append(totals, fmt.Sprintf("%d to %s", counts[action], action))
		}
	}
	if counts[Blocked] > 0 {
		totals = append(totals, fmt.Sprintf("%d blocked", counts[Blocked]))
	}
	if len(totals) == 0 {
		return "No copy would change, but there would be problems.\n" + body.String()
	}
	summary := fmt.Sprintf("Copies: %s.\n", strings.Join(totals, ", "))
	if len(p.Removed) > 0 {
		summary += fmt.Sprintf("This removes %s.\n", message.CopiesFrom(p.Removed))
	}
	return summary + body.String()
}
