package gateway

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/flotilla-sh/flotilla/test/seed"
)

const notFound, refused = "404", "400"

func exact(path, backend string) Path        { return Path{Path: path, Exact: true, Backend: backend} }
func under(path, backend string) Path        { return Path{Path: path, Backend: backend} }
func rule(host string, paths ...Path) Rule   { return Rule{Host: host, Paths: paths} }
func site(tenant string, rules ...Rule) Site { return Site{Tenant: tenant, Rules: rules} }

func (s Site) or(backend string) Site {
	s.Default = backend
	return s
}

// backendFor routes "host/path" as a request would be.
func backendFor(t require.TestingT, sites []Site, request string) string {
	host, target, _ := strings.Cut(request, "/")
	u, err := url.ParseRequestURI("/" + target)
	require.NoError(t, err)
	resolved, ok := resolvePath(u)
	if !ok {
		return refused
	}
	r := newRouter(Table{Sites: sites}, func(name string) *pool { return &pool{name: name} })
	if p := r.route(canonicalHost(host), resolved); p != nil {
		return p.name
	}
	return notFound
}

func TestRouting(t *testing.T) {
	paths := func(paths ...Path) []Site { return []Site{site("t", rule("", paths...))} }
	tests := map[string]struct {
		sites []Site
		want  map[string]string
	}{
		"a precise host must be equal, case, port and final dot aside": {
			[]Site{site("t", rule("a.io", under("/", "a")))},
			map[string]string{"a.io/": "a", "A.Io/": "a", "a.io:8080/": "a", "a.io./": "a", "x.a.io/": notFound, "aa.io/": notFound, "/": notFound},
		},
		"a wildcard stands for exactly one label": {
			[]Site{site("t", rule("*.a.io", under("/", "w")))},
			map[string]string{"x.a.io/": "w", "X.a.io:1/": "w", "a.io/": notFound, ".a.io/": notFound, "y.x.a.io/": notFound, "xa.io/": notFound},
		},
		"a rule without a host takes every host": {
			paths(under("/", "any")),
			map[string]string{"a.io/": "any", "10.0.0.1:80/": "any", "[::1]:80/": "any", "[::1]/": "any", "/": "any"},
		},
		"the host is matched before the path": {
			[]Site{site("t", rule("", exact("/p", "any"), under("/r", "any")), rule("*.a.io", exact("/p", "wild"), under("/q", "wild")), rule("x.a.io", under("/p", "x")))},
			map[string]string{"x.a.io/p": "x", "y.a.io/p": "wild", "b.io/p": "any", "x.a.io/q": "wild", "x.a.io/r": "any", "x.a.io/s": notFound},
		},
		"Exact compares whole strings": {
			paths(exact("/foo", "a"), exact("/bar/", "b")),
			map[string]string{"h/foo": "a", "h/foo?x=/y": "a", "h/foo/": notFound, "h/Foo": notFound, "h/foo/x": notFound, "h/bar/": "b", "h/bar": notFound},
		},
		"Prefix compares whole segments": {
			paths(under("/foo/bar", "a")),
			map[string]string{"h/foo/bar": "a", "h/foo/bar/": "a", "h/foo/bar/baz": "a", "h/foo/barbaz": notFound, "h/foo/ba": notFound, "h/foo": notFound, "h/FOO/bar": notFound},
		},
		"Prefix disregards its trailing slash": {
			paths(under("/foo/", "a")),
			map[string]string{"h/foo": "a", "h/foo/": "a", "h/foo/x": "a", "h/foox": notFound},
		},
		"so /foo/ cannot take the place of an earlier /foo": {
			paths(under("/foo", "first"), under("/foo/", "second")),
			map[string]string{"h/foo": "first", "h/foo/": "first"},
		},
		"the longest prefix wins, in whatever order they are written": {
			paths(under("/", "root"), under("/a/b", "ab"), under("/a", "a")),
			map[string]string{"h/": "root", "h/ab": "root", "h/a/c": "a", "h/a/bc": "a", "h/a/b/c/d/e/f": "ab"},
		},
		"Exact wins a tie": {
			paths(under("/a/", "prefix"), exact("/a", "exact")),
			map[string]string{"h/a": "exact", "h/a/": "prefix"},
		},
		"an empty prefix means the root": {
			paths(under("", "first"), under("/", "second")),
			map[string]string{"h/": "first", "h/x": "first"},
		},
		"dot segments are resolved first": {
			paths(under("/open", "open"), under("/admin", "admin"), exact("/dir/", "dir")),
			map[string]string{
				"h/open/../admin": "admin", "h/open/%2e%2E/admin": "admin", "h/../../admin": "admin", "h/./open/.x": "open",
				"h/dir/.": "dir", "h/dir/x/..": "dir", "h/open/..%2Fadmin": refused, "h/open/..%2Fadmin/{": refused,
			},
		},
		"escapes are decoded, but an escaped slash separates nothing": {
			paths(under("/a b", "space"), under("/c%20d", "escaped"), under("/e/f", "ef"), under("/e", "e"), under("/100%", "percent")),
			map[string]string{"h/a%20b": "space", "h/c%20d": "escaped", "h/%65/f": "ef", "h/e/f%2Fg": "e", "h/e%2Ff": notFound, "h/100%25": "percent"},
		},
		"sites merge, and the first wins an equal path and type": {
			[]Site{site("t", rule("h", under("/a", "old"), exact("/e", "old"))), site("u", rule("h", under("/a", "new"), exact("/e", "new"), exact("/a", "new"), under("/b", "new")))},
			map[string]string{"h/a/x": "old", "h/e": "old", "h/a": "new", "h/b": "new"},
		},
		"a default alone takes everything": {
			[]Site{site("t").or("first"), site("t").or("second")},
			map[string]string{"h/x": "first"},
		},
		"a default covers only the hosts that its site names": {
			[]Site{site("t", rule("a.io", under("/a", "a")), rule("*.b.io")).or("default")},
			map[string]string{"a.io/a": "a", "a.io/x": "default", "x.b.io/": "default", "c.io/": notFound},
		},
		"the first default that covers a host wins": {
			[]Site{site("t", rule("a.io")), site("t", rule("b.io")).or("b"), site("t").or("general"), site("t", rule("a.io")).or("late")},
			map[string]string{"a.io/": "general", "b.io/": "b"},
		},
		"a default never catches another tenant's host": {
			[]Site{site("t").or("general"), site("t", rule("*.a.io")).or("wild"), site("u", rule("x.a.io", under("/a", "a")), rule("*.b.io"))},
			map[string]string{"x.a.io/x": notFound, "x.b.io/": notFound, "y.a.io/": "general", "c.io/": "general"},
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			for request, want := range tt.want {
				assert.Equal(t, want, backendFor(t, tt.sites, request), request)
			}
		})
	}
}

func pathsOf(segments ...string) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(segments), 0, 5), func(s []string) string { return "/" + strings.Join(s, "/") })
}

func TestPrefixLookupAgreesWithAScan(t *testing.T) {
	seed.Check(t, func(t *rapid.T) {
		request := pathsOf("a", "ab", "b", "").Draw(t, "request")
		var rules []Path
		want := notFound
		for _, p := range rapid.SliceOfN(pathsOf("a", "ab", "b"), 0, 8).Draw(t, "rules") {
			rules = append(rules, under(p, p))
			if strings.HasPrefix(request+"/", strings.TrimSuffix(p, "/")+"/") && (want == notFound || len(p) > len(want)) {
				want = p
			}
		}
		assert.Equal(t, want, backendFor(t, []Site{site("t", rule("", rules...))}, "h"+request))
	})
}

func TestTheEndpointIsAskedForThePathThatWasRouted(t *testing.T) {
	seed.Check(t, func(t *rapid.T) {
		u, err := url.ParseRequestURI(pathsOf("a", ".", "..", "%2e", ".%2E", ".a", "a%20b", "{").Draw(t, "path"))
		require.NoError(t, err)
		want := path.Clean(u.Path)
		routed, ok := resolvePath(u)
		require.True(t, ok)
		sent, err := url.PathUnescape(u.EscapedPath())
		require.NoError(t, err)
		assert.Equal(t, routed, sent)
		assert.Equal(t, strings.TrimSuffix(want, "/"), strings.TrimSuffix(routed, "/"))
	})
}
