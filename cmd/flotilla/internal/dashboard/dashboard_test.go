package dashboard

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/view"
	"github.com/flotilla-sh/flotilla/controllers/overview"
)

// staged is a Source whose fleet the test sets.
type staged struct {
	mu       sync.Mutex
	fleet    *overview.Fleet
	err      error
	outdated chan struct{}
}

func (s *staged) set(fleet *overview.Fleet, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.outdated)
	s.fleet, s.err, s.outdated = fleet, err, make(chan struct{})
}

func (s *staged) Fleet() (*overview.Fleet, <-chan struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fleet, s.outdated, s.err
}

func (s *staged) Explain(_ context.Context, ref overview.Ref) (*view.Explanation, error) {
	if ref.Name == "" {
		return nil, errors.New("there is no such object")
	}
	return &view.Explanation{Object: ref}, nil
}

func serve(t *testing.T) (source *staged, link, base string) {
	source = &staged{fleet: &overview.Fleet{}, outdated: make(chan struct{})}
	server, err := Listen(source, 0)
	require.NoError(t, err)
	done := make(chan error)
	go func() { done <- server.Serve(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-done) })
	base, _, _ = strings.Cut(server.URL(), "?")
	return source, server.URL(), base
}

type browser struct{ *http.Client }

func newBrowser(t *testing.T) browser {
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	return browser{&http.Client{Jar: jar, Timeout: time.Minute}}
}

// get returns "CODE body".
func (b browser) get(t *testing.T, address string, changes ...func(*http.Request)) string {
	request, err := http.NewRequest(http.MethodGet, address, nil)
	require.NoError(t, err)
	for _, change := range changes {
		change(request)
	}
	response, err := b.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return fmt.Sprintf("%d %s", response.StatusCode, body)
}

func TestTheLinkAdmitsOneBrowser(t *testing.T) {
	_, link, base := serve(t)
	first, second := newBrowser(t), newBrowser(t)
	for _, path := range []string{"", "?token=", "?token=wrong", "events", "explanation", "main.js"} {
		assert.Regexp(t, "^403 Open the link", first.get(t, base+path), path)
	}
	assert.Regexp(t, "^403 .*only to 127.0.0.1", first.get(t, link, func(r *http.Request) { r.Host = "localhost.example" }))
	assert.Regexp(t, "^405 ", first.get(t, link, func(r *http.Request) { r.Method = http.MethodPost }))

	assert.Regexp(t, "^200 <!doctype", first.get(t, link))
	assert.Regexp(t, "^200 <!doctype", first.get(t, link), "it may open the link again")
	assert.Regexp(t, "^200 ", first.get(t, base+"main.js"))
	assert.Regexp(t, "^403 This link has been used", second.get(t, link))

	page, err := url.Parse(base)
	require.NoError(t, err)
	assert.Regexp(t, "^403 .*only to 127.0.0.1", second.get(t, base, func(r *http.Request) {
		r.Host = "rebound.example:" + page.Port()
		r.AddCookie(first.Jar.Cookies(page)[0])
	}))
	assert.Empty(t, first.Jar.Cookies(&url.URL{Scheme: "http", Host: "127.0.0.1:8080", Path: "/"}), "other ports get no cookie")
}

func TestOutsideTheRootThereIsOnlyTheEmptyPage(t *testing.T) {
	_, link, base := serve(t)
	page, err := url.Parse(base)
	require.NoError(t, err)
	stranger, origin := newBrowser(t), "http://"+page.Host
	empty := stranger.get(t, origin+"/?explain=Deployment.apps/shop/web")
	assert.Regexp(t, "^200 <!doctype", empty)
	assert.NotContains(t, empty, strings.Trim(page.Path, "/"))
	for _, path := range []string{"/events", "/explanation?name=web", "/guess/events"} {
		assert.Regexp(t, "^404 ", stranger.get(t, origin+path), path)
	}

	response, err := newBrowser(t).Get(link + "&explain=Job%2Fa%2Fb")
	require.NoError(t, err)
	defer response.Body.Close()
	assert.Equal(t, "explain=Job%2Fa%2Fb", response.Request.URL.RawQuery, "a link keeps what it shows, and loses its token")
}

func TestThePageIsToldOfEachChange(t *testing.T) {
	source, link, base := serve(t)
	b := newBrowser(t)
	b.get(t, link)
	assert.Regexp(t, "^400 workloads must be a page number", b.get(t, base+"events?workloads=-1"))
	assert.Contains(t, b.get(t, base+"explanation?kind=Job&namespace=a&name=b%26c"), `{"kind":"Job","namespace":"a","name":"b\u0026c"}`)

	response, err := b.Get(base + "events")
	require.NoError(t, err)
	defer response.Body.Close()
	lines := bufio.NewScanner(response.Body)
	next := func() (shown screen) {
		for lines.Scan() {
			if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok {
				require.NoError(t, json.Unmarshal([]byte(data), &shown))
				return shown
			}
		}
		require.FailNow(t, "the stream ended", lines.Err())
		return shown
	}
	assert.Empty(t, next().Members)
	fleet := &overview.Fleet{Members: []overview.Member{{Name: "oslo", Message: "two\n\ndata: lines"}}}
	source.set(fleet, nil)
	assert.Equal(t, fleet.Members, next().Members)
	source.set(fleet, errors.New("connection refused"))
	assert.Equal(t, "connection refused", next().HubError)
	assert.Equal(t, "503 The hub cannot be reached: connection refused\n", b.get(t, base+"explanation?name=web"))
	source.set(fleet, nil)
	assert.Equal(t, "422 there is no such object\n", b.get(t, base+"explanation"))
}

func TestALargeFleetIsFilteredAndCutIntoPages(t *testing.T) {
	fleet := &overview.Fleet{
		Problems:   []overview.Problem{{Object: overview.Ref{Name: "oslo"}}, {Object: overview.Ref{Namespace: "team-1", Name: "app-0001"}}},
		Placements: []overview.Placement{{Name: "near", Health: overview.Healthy, Namespaces: []string{"team-2"}}},
	}
	for i := range 5000 {
		ref := overview.Ref{Kind: "Job", Namespace: fmt.Sprint("team-", i%10), Name: fmt.Sprintf("app-%04d", i)}
		fleet.Workloads = append(fleet.Workloads, overview.Workload{Ref: ref, Health: overview.Healthy, Replicas: &overview.Replicas{Ready: 1, Desired: 2}})
	}
	fleet.Workloads[4321].Health = overview.Failed

	type seen struct {
		first                                string
		shown, matches, problems, placements int
	}
	for raw, want := range map[string]seen{
		"":                 {"app-0000", 40, 5000, 2, 1},
		"workloads=2":      {"app-0080", 40, 5000, 2, 1},
		"namespace=team-1": {"app-0001", 40, 500, 2, 0},
		"namespace=team-2&workloads=9223372036854775807": {"app-4802", 20, 500, 1, 1},
		"name=+APP-432":          {"app-4320", 10, 10, 1, 0},
		"name=team-1/app-43":     {"app-4301", 10, 10, 1, 0},
		"name=Team-2/":           {"app-0002", 40, 500, 1, 1},
		"name=job/app-4321":      {"app-4321", 1, 1, 1, 0},
		"name=team-1/job/app-43": {"app-4301", 10, 10, 1, 0},
		"name=/app-432":          {"app-4320", 10, 10, 1, 0},
		"unhealthy":              {"app-4321", 1, 1, 2, 0},
	} {
		values, err := url.ParseQuery(raw)
		require.NoError(t, err)
		q, err := parseQuery(values)
		require.NoError(t, err)
		s := q.screen(fleet)
		assert.Equal(t, want, seen{s.Workloads.Items[0].Name, len(s.Workloads.Items), s.Workloads.Matches, s.Problems.Matches, s.Placements.Matches}, raw)
		assert.Equal(t, totals{2, 5000, 4999, overview.Replicas{Ready: 5000, Desired: 10000}}, s.Totals, raw)
		assert.Len(t, s.Namespaces, 10)
	}
}

func TestRolloutsThatAreCompleteComeLast(t *testing.T) {
	fleet := &overview.Fleet{}
	for i := range 10 {
		fleet.Rollouts = append(fleet.Rollouts, overview.Rollout{Ref: overview.Ref{Namespace: fmt.Sprint("team-", i), Name: "main"}, Health: overview.Healthy})
	}
	fleet.Rollouts[9].Health = overview.Progressing
	shown := query{}.screen(fleet)
	assert.Equal(t, []overview.Rollout{fleet.Rollouts[9], fleet.Rollouts[0]}, shown.Rollouts.Items[:2])
	assert.Len(t, shown.Namespaces, 10)
	assert.Equal(t, 1, query{unhealthy: true}.screen(fleet).Rollouts.Matches)
}

func TestThePageLoadsNothingFromOutsideAndParsesNoMarkup(t *testing.T) {
	files, err := fs.Glob(web, "web/*")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		content, err := web.ReadFile(file)
		require.NoError(t, err)
		text := strings.ReplaceAll(string(content), "http://www.w3.org/2000/svg", "")
		assert.NotRegexp(t, `https?://|innerHTML|outerHTML|insertAdjacentHTML`, text, file)
	}
}

func TestWhatIsIdleOrOnlyOnTheHubIsNotUnhealthy(t *testing.T) {
	for health, want := range map[overview.Health]bool{overview.Idle: false, overview.Unplaced: false, overview.Progressing: true, overview.Unknown: true} {
		assert.Equal(t, want, query{unhealthy: true}.matches(overview.Ref{}, health), health)
	}
}
