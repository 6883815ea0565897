// Package view shows a fleet to people: as text, kept current, and with an
// explanation of why each object is where it is. Package overview has the facts.
//
// "-o json" prints the types in this file as they are, so a JSON name here is a promise.
package view

import "github.com/flotilla-sh/flotilla/controllers/overview"

// Explanation says why one object is where it is: the answer, the evidence,
// and then the next step.
type Explanation struct {
	Object overview.Ref    `json:"object"`
	Health overview.Health `json:"health"`
	// Summary is one sentence, such as "5 of 6 replicas are ready in 2 clusters (policy shop/storefront)."
	Summary  string             `json:"summary"`
	Members  []Verdict          `json:"members"`
	Problems []overview.Problem `json:"problems,omitempty"`
	// Notes give further evidence, such as overrides, leaders and what holds a move.
	Notes []Note `json:"notes,omitempty"`
	Next  []Step `json:"next,omitempty"`
}

// Verdict says why a member was chosen or left out.
type Verdict struct {
	Member   string             `json:"member"`
	Chosen   bool               `json:"chosen"`
	Replicas *overview.Replicas `json:"replicas,omitempty"`
	Stale    bool               `json:"stale,omitempty"`
	Revision int64              `json:"revision,omitempty"` // that the member is to hold, if changes come in stages
	Reason   string             `json:"reason,omitempty"`   // stable, for scripts
	Why      string             `json:"why"`
}

// Note is a titled list of facts.
type Note struct {
	Title string   `json:"title"`
	Lines []string `json:"lines"`
}

// Step is a command to try, and what it is for.
type Step struct {
	Why     string `json:"why"`
	Command string `json:"command"`
}
