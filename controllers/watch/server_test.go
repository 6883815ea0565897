package watch

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	apiwatch "k8s.io/apimachinery/pkg/watch"
)

// server is a scripted API server for ConfigMaps.
type server struct {
	mu      sync.Mutex
	objects map[string]*corev1.ConfigMap
	// events[i] has resource version i+1.
	events []apiwatch.Event
	open   *apiwatch.RaceFreeFakeWatcher
	// sent is how many events the open watch has had. It gets none while paused.
	sent   int
	paused bool

	lists, watches []metav1.ListOptions
	onList         func(context.Context, metav1.ListOptions) error
	onWatch        func(*apiwatch.RaceFreeFakeWatcher) error
}

func newServer(names ...string) *server {
	s := &server{objects: map[string]*corev1.ConfigMap{}}
	for _, name := range names {
		s.put(name, "")
	}
	return s
}

// locked changes the script while a cache runs.
func (s *server) locked(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	for ; s.open != nil && !s.paused && s.sent < len(s.events); s.sent++ {
		s.open.Action(s.events[s.sent].Type, s.events[s.sent].Object.DeepCopyObject())
	}
}

func (s *server) record(kind apiwatch.EventType, object *corev1.ConfigMap) {
	object.ResourceVersion = strconv.Itoa(len(s.events) + 1)
	s.events = append(s.events, apiwatch.Event{Type: kind, Object: object})
}

func (s *server) put(name, color string, changes ...func(*corev1.ConfigMap)) *corev1.ConfigMap {
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Data: map[string]string{"color": color}}
	s.locked(func() {
		kind := apiwatch.Added
		object.UID = types.UID(fmt.Sprint("uid-", len(s.events)))
		if old := s.objects[name]; old != nil {
			kind, object.UID = apiwatch.Modified, old.UID
		}
		for _, change := range changes {
			change(object)
		}
		s.objects[name] = object
		s.record(kind, object)
	})
	return object
}

func (s *server) delete(name string) {
	s.locked(func() {
		s.record(apiwatch.Deleted, s.objects[name].DeepCopy())
		delete(s.objects, name)
	})
}

// refuse ends the open watch, and fails lists and watches with these errors from now on.
func (s *server) refuse(list, watch error) {
	s.locked(func() {
		s.onList = func(context.Context, metav1.ListOptions) error { return list }
		s.onWatch = func(*apiwatch.RaceFreeFakeWatcher) error { return watch }
		if s.open != nil && (list != nil || watch != nil) {
			s.open.Stop()
		}
	})
}

func (s *server) requests() (lists, watches []metav1.ListOptions) {
	s.locked(func() { lists, watches = slices.Clone(s.lists), slices.Clone(s.watches) })
	return lists, watches
}

func (s *server) limits() (limits []int64) {
	lists, _ := s.requests()
	for _, options := range lists {
		limits = append(limits, options.Limit)
	}
	return limits
}

func (s *server) List(ctx context.Context, options metav1.ListOptions) (*corev1.ConfigMapList, error) {
	s.mu.Lock()
	s.lists = append(s.lists, options)
	onList := s.onList
	s.mu.Unlock()
	if onList != nil {
		if err := onList(ctx, options); err != nil {
			return nil, err
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	list := &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(len(s.events))}}
	for _, name := range slices.Sorted(maps.Keys(s.objects)) {
		if int64(len(list.Items)) == options.Limit {
			list.Continue = name
			break
		}
		if name >= options.Continue {
			list.Items = append(list.Items, *s.objects[name].DeepCopy())
		}
	}
	return list, nil
}

func (s *server) Watch(_ context.Context, options metav1.ListOptions) (_ apiwatch.Interface, err error) {
	events := apiwatch.NewRaceFreeFake()
	s.locked(func() {
		s.watches = append(s.watches, options)
		if s.onWatch != nil {
			err = s.onWatch(events)
		}
		if err == nil {
			s.open = events
			s.sent, err = strconv.Atoi(options.ResourceVersion)
		}
	})
	return events, err
}

func (s *server) source() Source[*corev1.ConfigMap] {
	return From(s, func(object *corev1.ConfigMap) *corev1.ConfigMap { return object })
}

// observer is a cache, indexed by color, with a record of its callbacks.
type observer struct {
	*Cache[*corev1.ConfigMap]

	mu      sync.Mutex
	changes []string
	states  []State
}

func newObserver() *observer {
	o := &observer{}
	describe := func(object *corev1.ConfigMap) string {
		if object == nil {
			return "nil"
		}
		return object.Name + ":" + object.Data["color"]
	}
	o.Cache = New(Options[*corev1.ConfigMap]{
		Index: func(object *corev1.ConfigMap) []string { return []string{object.Data["color"], "any"} },
		Changed: func(before, after *corev1.ConfigMap, initial bool) {
			o.mu.Lock()
			defer o.mu.Unlock()
			change := describe(before) + " > " + describe(after)
			if initial {
				change += " (initial)"
			}
			o.changes = append(o.changes, change)
		},
		StateChanged: func() {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.states = append(o.states, o.State())
		},
	})
	return o
}

// start runs the cache until it has nothing left to do at this instant.
func (o *observer) start(t *testing.T, source Source[*corev1.ConfigMap]) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { o.Run(ctx, source) })
	synctest.Wait()
	return func() {
		cancel()
		running.Wait()
	}
}

// told returns the callbacks since it was last called.
func (o *observer) told() (changes []string, states []State) {
	synctest.Wait()
	o.mu.Lock()
	defer o.mu.Unlock()
	changes, states, o.changes, o.states = o.changes, o.states, nil, nil
	return changes, states
}

// following returns a cache whose watch of s is steady, with no callbacks on record.
func following(t *testing.T, s *server) *observer {
	o := newObserver()
	o.start(t, s.source())
	advance(time.Minute)
	o.told()
	return o
}

// advance moves the bubble's virtual clock.
func advance(by time.Duration) {
	time.Sleep(by)
	synctest.Wait()
}

func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func named(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: "shop", Name: name}
}

func names(objects []*corev1.ConfigMap) (sorted []string) {
	for _, object := range objects {
		sorted = append(sorted, object.Name)
	}
	slices.Sort(sorted)
	return sorted
}

func numbered(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("map-%04d", i))
	}
	return names
}

var current = State{Listed: true, Synced: true}
