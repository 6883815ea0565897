package dashboard

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/view"
)

// pageSizes has the lists that can grow without bound.
var pageSizes = map[string]int{"problems": 5, "workloads": 40, "services": 12, "placements": 20}

// query is what the user has asked to see.
type query struct {
	namespace string
	name      string // part of a name, in lower case
	unhealthy bool
	pages     map[string]int // by list, from 0
}

// screen is all that the page draws.
type screen struct {
	HubError   string               `json:"hubError,omitempty"`
	Totals     totals               `json:"totals"`
	Namespaces []string             `json:"namespaces"`
	Members    []view.Member        `json:"members"`
	Locations  []view.Location      `json:"locations"`
	Problems   page[view.Problem]   `json:"problems"`
	Workloads  page[view.Workload]  `json:"workloads"`
	Services   page[view.Service]   `json:"services"`
	Placements page[view.Placement] `json:"placements"`
}

// totals are of the whole fleet, so that no filter can hide trouble.
type totals struct {
	Problems         int           `json:"problems"`
	Workloads        int           `json:"workloads"`
	HealthyWorkloads int           `json:"healthyWorkloads"`
	Replicas         view.Replicas `json:"replicas"`
}

type page[T any] struct {
	Items   []T `json:"items"`
	Number  int `json:"number"`
	Offset  int `json:"offset"`
	Matches int `json:"matches"`
}

func parseQuery(values url.Values) (query, error) {
	q := query{
		namespace: values.Get("namespace"),
		name:      strings.ToLower(strings.TrimSpace(values.Get("name"))),
		unhealthy: values.Has("unhealthy"),
		pages:     map[string]int{},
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

func (q query) screen(fleet *view.Fleet) screen {
	s := screen{
		Totals:    totals{Problems: len(fleet.Problems), Workloads: len(fleet.Workloads)},
		Members:   append([]view.Member{}, fleet.Members...),
		Locations: append([]view.Location{}, fleet.Locations...),
		Problems: cut(q, "problems", fleet.Problems, func(p view.Problem) bool {
			// A member's trouble, like any outside a namespace, may be the cause of what is shown.
			return p.Object.Namespace == "" || q.wants(p.Object, view.Failed)
		}),
		Workloads: cut(q, "workloads", fleet.Workloads, func(w view.Workload) bool { return q.wants(w.Ref, w.Health) }),
		Services:  cut(q, "services", fleet.Services, func(s view.Service) bool { return q.wants(s.Ref, s.Health) }),
		Placements: cut(q, "placements", fleet.Placements, func(p view.Placement) bool {
			return (q.namespace == "" || slices.Contains(p.Namespaces, q.namespace)) && q.wants(view.Ref{Namespace: q.namespace, Name: p.Name}, p.Health)
		}),
	}

	namespaces := map[string]bool{q.namespace: true}
	for _, w := range fleet.Workloads {
		namespaces[w.Namespace] = true
		if w.Health == view.Healthy {
			s.Totals.HealthyWorkloads++
		}
		if w.Replicas != nil {
			s.Totals.Replicas.Ready += w.Replicas.Ready
			s.Totals.Replicas.Desired += w.Replicas.Desired
		}
	}
	for _, service := range fleet.Services {
		namespaces[service.Namespace] = true
	}
	for _, problem := range fleet.Problems {
		namespaces[problem.Object.Namespace] = true
	}
	delete(namespaces, "")
	s.Namespaces = slices.AppendSeq([]string{}, maps.Keys(namespaces))
	slices.Sort(s.Namespaces)
	return s
}

func (q query) wants(ref view.Ref, health view.Health) bool {
	return (q.namespace == "" || ref.Namespace == q.namespace) &&
		strings.Contains(strings.ToLower(ref.Name), q.name) &&
		(!q.unhealthy || health != view.Healthy)
}

// cut returns the wanted page of what matches, or the last if the list has shrunk.
func cut[T any](q query, list string, all []T, matches func(T) bool) page[T] {
	found := []T{}
	for _, item := range all {
		if matches(item) {
			found = append(found, item)
		}
	}
	size := pageSizes[list]
	number := min(q.pages[list], max(len(found)-1, 0)/size)
	offset := number * size
	return page[T]{Items: found[offset:min(offset+size, len(found))], Number: number, Offset: offset, Matches: len(found)}
}
