package gateway

import (
	"crypto/tls"
	"slices"
	"strings"
)

// router is a table compiled for lookup. It never changes, and a lookup costs
// a few map reads however many rules there are.
type router struct {
	hosts     map[string]*host
	wildcards map[string]*host // by what follows "*."
	anyHost   *host

	certificates map[string]*tls.Certificate
}

// host holds the merged rules of one host.
type host struct {
	exact    map[string]*pool
	prefixes map[string]*pool // without a trailing slash, so "/" is ""
	longest  int              // of the prefixes
	fallback *pool
	sites    []int // that name this host, in order
}

func newHost() *host {
	return &host{exact: map[string]*pool{}, prefixes: map[string]*pool{}}
}

func newRouter(table Table, poolOf func(backend string) *pool) *router {
	r := &router{hosts: map[string]*host{}, wildcards: map[string]*host{}, anyHost: newHost(), certificates: table.Certificates}
	var catchAll []int // sites that have a default and name no host
	for i, site := range table.Sites {
		namesHost := false
		for _, rule := range site.Rules {
			namesHost = namesHost || rule.Host != ""
			h := r.hostFor(rule.Host)
			h.sites = append(h.sites, i)
			for _, path := range rule.Paths {
				h.add(path, poolOf(path.Backend))
			}
		}
		if !namesHost && site.Default != "" {
			catchAll = append(catchAll, i)
		}
	}

	// A host falls back to the first default that covers it and whose tenant names it.
	setFallback := func(h *host, covering ...[]int) {
		for _, i := range slices.Sorted(slices.Values(slices.Concat(covering...))) {
			site := table.Sites[i]
			if site.Default != "" && slices.ContainsFunc(h.sites, func(j int) bool { return table.Sites[j].Tenant == site.Tenant }) {
				h.fallback = poolOf(site.Default)
				return
			}
		}
	}
	for name, h := range r.hosts {
		var byWildcard []int
		if wildcard := r.wildcards[parent(name)]; wildcard != nil {
			byWildcard = wildcard.sites
		}
		setFallback(h, h.sites, byWildcard, catchAll)
	}
	for _, h := range r.wildcards {
		setFallback(h, h.sites, catchAll)
	}
	if len(catchAll) > 0 {
		r.anyHost.fallback = poolOf(table.Sites[catchAll[0]].Default)
	}
	return r
}

func (r *router) hostFor(pattern string) *host {
	if pattern == "" {
		return r.anyHost
	}
	hosts := r.hosts
	name, wild := strings.CutPrefix(pattern, "*.")
	if wild {
		hosts = r.wildcards
	}
	if hosts[name] == nil {
		hosts[name] = newHost()
	}
	return hosts[name]
}

func (h *host) add(path Path, p *pool) {
	written := decodePath(path.Path)
	if path.Exact {
		if h.exact[written] == nil {
			h.exact[written] = p
		}
		return
	}
	if key := strings.TrimRight(written, "/"); h.prefixes[key] == nil {
		h.prefixes[key] = p
		h.longest = max(h.longest, len(key))
	}
}

// route returns the backend for a canonical host name and a resolved path, or nil.
func (r *router) route(name, path string) *pool {
	var closest *host
	for _, h := range [...]*host{r.hosts[name], r.wildcards[parent(name)], r.anyHost} {
		if h == nil {
			continue
		}
		if p := h.match(path); p != nil {
			return p
		}
		if closest == nil {
			closest = h
		}
	}
	return closest.fallback
}

func (h *host) match(path string) *pool {
	// An exact match spans the whole path, so no prefix is longer.
	if p := h.exact[path]; p != nil {
		return p
	}
	// Cut a long path short first, or each of its segments would be hashed in turn.
	path = path[:min(len(path), h.longest+1)]
	for {
		if p := h.prefixes[path]; p != nil {
			return p
		}
		slash := strings.LastIndexByte(path, '/')
		if slash < 0 {
			return nil
		}
		path = path[:slash]
	}
}

// parent returns name without its first label: what a wildcard must equal.
func parent(name string) string {
	label, rest, _ := strings.Cut(name, ".")
	if label == "" {
		return ""
	}
	return rest
}

// canonicalHost drops the port and the final dot, and lowers the case.
func canonicalHost(header string) string {
	if colon := strings.LastIndexByte(header, ':'); colon > strings.LastIndexByte(header, ']') {
		header = header[:colon]
	}
	return strings.ToLower(strings.TrimSuffix(header, "."))
}
