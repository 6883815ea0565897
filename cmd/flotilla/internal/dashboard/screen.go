package dashboard

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/flotilla-sh/flotilla/controllers/overview"
)

// pageSizes has the lists that can grow without bound.
var pageSizes = map[string]int{"problems": 5, "rollouts": 6, "workloads": 40, "services": 12, "placements": 20, "owed": 20, "removals": 20}

// query is what the user has asked to see.
type query struct {
	namespace string
	// name is part of a name, and qualifiers are the namespace or kind that stood before it. Both are in lower case.
	name       string
	qualifiers []string
	unhealthy  bool
	pages      map[string]int // by list, from 0
}

// screen is all that the page draws.
type screen struct {
	HubError   string                   `json:"hubError,omitempty"`
	Totals     totals                   `json:"totals"`
	Namespaces []string                 `json:"namespaces"`
	Members    []overview.Member        `json:"members"`
	Locations  []overview.Location      `json:"locations"`
	Problems   page[overview.Problem]   `json:"problems"`
	Rollouts   page[overview.Rollout]   `json:"rollouts"`
	Workloads  page[overview.Workload]  `json:"workloads"`
	Services   page[overview.Service]   `json:"services"`
	Placements page[overview.Placement] `json:"placements"`
	Owed       page[overview.OwedJob]   `json:"owed"`
	Removals   page[overview.Removal]   `json:"removals"`
}

// totals are of the whole fleet, so that no filter can hide trouble.
type totals struct {
	Problems         int               `json:"problems"`
	Workloads        int               `json:"workloads"`
	HealthyWorkloads int               `json:"healthyWorkloads"`
	Replicas         overview.Replicas `json:"replicas"`
}

type page[T any] struct {
	Items   []T `json:"items"`
	Number  int `json:"number"`
	Offset  int `json:"offset"`
	Matches int `json:"matches"`
}

func parseQuery(values url.Values) (query, error) {
	parts := strings.Split(strings.ToLower(values.Get("name")), "/")
	for i := range parts {
		parts[i] = strings.TrimSpace(parts[i])
	}
	q := query{
		namespace:  values.Get("namespace"),
		name:       parts[len(parts)-1],
		qualifiers: parts[:len(parts)-1],
		unhealthy:  values.Has("unhealthy"),
		pages:      map[string]int{},
	}
	for list := range pageSizes {
		if !values.Has(list) {
			continue
		}
		number, err := strconv.Atoi(values.Get(list))
		if err != nil || number < 0 {
			return query{}, fmt.Errorf("%s must be a page number from 0, not %q", list, values.Get(list))
		}
		q.pages[list] = number
	}
	return q, nil
}

func (q query) screen(fleet *overview.Fleet) screen {
	s := screen{
		Totals:    totals{Problems: len(fleet.Problems)},
		Members:   append([]overview.Member{}, fleet.Members...),
		Locations: append([]overview.Location{}, fleet.Locations...),
		Problems: paginate(q, "problems", fleet.Problems, func(p overview.Problem) bool {
			// A problem outside any namespace, such as a member's, may be the cause of what is shown, so no filter hides it.
			return p.Object.Namespace == "" || q.matches(p.Object, overview.Failed)
		}),
		Rollouts:  paginate(q, "rollouts", unfinishedFirst(fleet.Rollouts), func(r overview.Rollout) bool { return q.matches(r.Ref, r.Health) }),
		Workloads: paginate(q, "workloads", fleet.Workloads, func(w overview.Workload) bool { return q.matches(w.Ref, w.Health) }),
		Services:  paginate(q, "services", fleet.Services, func(s overview.Service) bool { return q.matches(s.Ref, s.Health) }),
		Owed:      paginate(q, "owed", fleet.OwedJobs, func(job overview.OwedJob) bool { return q.matches(job.Ref, overview.Progressing) }),
		Removals:  paginate(q, "removals", fleet.Removals, func(r overview.Removal) bool { return q.matches(r.Ref, overview.Progressing) }),
		Placements: paginate(q, "placements", fleet.Placements, func(p overview.Placement) bool {
			// A Placement counts as being in each namespace that it sends.
			matchesIn := func(namespace string) bool {
				return q.matches(overview.Ref{Kind: "Placement", Namespace: namespace, Name: p.Name}, p.Health)
			}
			return matchesIn("") || slices.ContainsFunc(p.Namespaces, matchesIn)
		}),
	}

	namespaces := sets.New(q.namespace)
	for _, w := range fleet.Workloads {
		namespaces.Insert(w.Namespace)
		if w.Health != overview.Unplaced {
			s.Totals.Workloads++
		}
		if w.Health == overview.Healthy {
			s.Totals.HealthyWorkloads++
		}
		if w.Replicas != nil {
			s.Totals.Replicas.Ready += w.Replicas.Ready
			s.Totals.Replicas.Desired += w.Replicas.Desired
		}
	}
	for _, service := range fleet.Services {
		namespaces.Insert(service.Namespace)
	}
	for _, rollout := range fleet.Rollouts {
		namespaces.Insert(rollout.Namespace)
	}
	for _, problem := range fleet.Problems {
		namespaces.Insert(problem.Object.Namespace)
	}
	s.Namespaces = sets.List(namespaces.Delete(""))
	return s
}

// unfinishedFirst keeps the rollouts that are complete from pushing the others off the first page.
func unfinishedFirst(rollouts []overview.Rollout) []overview.Rollout {
	rank := map[overview.Health]int{overview.Healthy: 1}
	return slices.SortedStableFunc(slices.Values(rollouts), func(a, b overview.Rollout) int { return rank[a.Health] - rank[b.Health] })
}

func (q query) matches(ref overview.Ref, health overview.Health) bool {
	for _, qualifier := range q.qualifiers {
		if qualifier != "" && qualifier != ref.Namespace && !strings.EqualFold(qualifier, ref.Kind) {
			return false
		}
	}
	return (q.namespace == "" || ref.Namespace == q.namespace) &&
		strings.Contains(strings.ToLower(ref.Name), q.name) &&
		(!q.unhealthy || !slices.Contains([]overview.Health{overview.Healthy, overview.Idle, overview.Unplaced}, health))
}

// paginate returns the wanted page of what matches, or the last if the list has shrunk.
func paginate[T any](q query, list string, all []T, keep func(T) bool) page[T] {
	found := []T{}
	for _, item := range all {
		if keep(item) {
			found = append(found, item)
		}
	}
	size := pageSizes[list]
	number := min(q.pages[list], max(len(found)-1, 0)/size)
	offset := number * size
	return page[T]{Items: found[offset:min(offset+size, len(found))], Number: number, Offset: offset, Matches: len(found)}
}
