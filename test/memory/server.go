// Package memory stands in for an API server in tests of a controller's own logic.
//
// It has no sockets, so it runs under testing/synctest, where a test can pass minutes in an
// instant. It keeps resource versions, generations, finalizers and watches, and has no
// validation, defaults or garbage collector: behaviour that rests on those needs package fleet.
package memory

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"regexp"
	"strconv"
	"sync"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/uuid"
	apiwatch "k8s.io/apimachinery/pkg/watch"
)

// Server holds objects of any kind. It is an http.RoundTripper.
type Server struct {
	mu      sync.Mutex
	objects map[location]*unstructured.Unstructured
	// history has every write. Its length is the resource version.
	history []write
	// progress is closed, and replaced, at each write and each new interceptor.
	progress  chan struct{}
	intercept func(Request) error
	epoch     int
}

// Request is what an interceptor is told.
type Request struct {
	// Verb is list, watch, get, create, update, patch or delete.
	Verb, Version, Resource, Name, Subresource string
	Context                                    context.Context
	Body                                       []byte
}

// editor is the field manager of Edit, whose update writes the status too.
const editor = "editor"

type location struct{ resource, namespace, name string }

type write struct {
	location
	before, after *unstructured.Unstructured
}

// NewServer returns an empty server.
func NewServer() *Server {
	return &Server{objects: map[location]*unstructured.Unstructured{}, progress: make(chan struct{})}
}

// Intercept calls intercept before each later request, and ends the open watches. It may block, or refuse with an API error.
func (s *Server) Intercept(intercept func(Request) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = intercept
	s.epoch++
	s.wake()
}

// Writes counts the writes so far.
func (s *Server) Writes() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.history)
}

func (s *Server) wake() {
	close(s.progress)
	s.progress = make(chan struct{})
}

var pathPattern = regexp.MustCompile(`^/(?:api|apis/[^/]+)/([^/]+)/(?:namespaces/([^/]+)/)?([^/]+)(?:/([^/]+))?(?:/(status))?$`)

// RoundTrip implements http.RoundTripper.
func (s *Server) RoundTrip(r *http.Request) (*http.Response, error) {
	parts := pathPattern.FindStringSubmatch(r.URL.Path)
	at := location{parts[3], parts[2], parts[4]}
	request := Request{Version: parts[1], Resource: at.resource, Name: at.name, Subresource: parts[5], Context: r.Context()}
	request.Verb = map[string]string{"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}[r.Method]
	if r.URL.Query().Has("watch") {
		request.Verb = "watch"
	} else if request.Verb == "get" && at.name == "" {
		request.Verb = "list"
	}
	selector, err := labels.Parse(r.URL.Query().Get("labelSelector"))
	if r.Body != nil && err == nil {
		request.Body, err = io.ReadAll(r.Body)
	}
	s.mu.Lock()
	intercept, epoch := s.intercept, s.epoch
	s.mu.Unlock()
	if intercept != nil && err == nil {
		err = intercept(request)
	}
	selects := func(l location, object *unstructured.Unstructured) bool {
		return object != nil && l.resource == at.resource && (at.namespace == "" || l.namespace == at.namespace) && selector.Matches(labels.Set(object.GetLabels()))
	}

	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}}
	var reply any
	switch {
	case err != nil:
	case request.Verb == "watch":
		from, _ := strconv.Atoi(r.URL.Query().Get("resourceVersion")) // Every watch here follows a list.
		reader, writer := io.Pipe()
		go s.watch(r.Context(), writer, from, epoch, selects)
		response.Body = reader
		return response, nil
	case request.Verb == "list":
		reply = s.list(at.resource, selects)
	default:
		reply, err = s.serve(request, at, r.URL.Query().Get("fieldManager"))
	}
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		status := refusal.Status()
		status.APIVersion, status.Kind = "v1", "Status"
		reply, response.StatusCode = status, int(status.Code)
	} else if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(reply)
	response.Body = io.NopCloser(bytes.NewReader(encoded))
	return response, err
}

func (s *Server) list(resource string, selects func(location, *unstructured.Unstructured) bool) map[string]any {
	s.mu.Lock()
	defer s.mu.Unlock()
	items := []*unstructured.Unstructured{}
	for at, object := range s.objects {
		if selects(at, object) {
			items = append(items, object)
		}
	}
	// A kind that the scheme lacks is only ever read by a dynamic client, which takes any.
	kind := schema.GroupVersionKind{Version: "v1", Kind: "Unknown"}
	if kinds, _ := mapper().KindsFor(schema.GroupVersionResource{Resource: resource}); len(kinds) > 0 {
		kind = kinds[0]
	}
	return map[string]any{"kind": kind.Kind + "List", "apiVersion": kind.GroupVersion().String(), "metadata": metav1.ListMeta{ResourceVersion: strconv.Itoa(len(s.history))}, "items": items}
}

func (s *Server) watch(ctx context.Context, to *io.PipeWriter, from, epoch int, selects func(location, *unstructured.Unstructured) bool) {
	defer to.Close()
	for {
		s.mu.Lock()
		writes, progress, ended := s.history[from:], s.progress, s.epoch != epoch
		s.mu.Unlock()
		if ended {
			return
		}
		for _, w := range writes {
			from++
			kind, object := apiwatch.Modified, w.after
			if !selects(w.location, w.after) {
				if !selects(w.location, w.before) {
					continue
				}
				kind, object = apiwatch.Deleted, w.before.DeepCopy()
				object.SetResourceVersion(strconv.Itoa(from))
			}
			if json.NewEncoder(to).Encode(map[string]any{"type": kind, "object": object}) != nil {
				return
			}
		}
		select {
		case <-progress:
		case <-ctx.Done():
			return
		}
	}
}

// serve handles a request for one object.
func (s *Server) serve(request Request, at location, manager string) (_ *unstructured.Unstructured, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stored, sent, name := s.objects[at], &unstructured.Unstructured{}, schema.GroupResource{Resource: at.resource}
	switch {
	case request.Verb == "create":
	case stored == nil:
		return nil, apierrors.NewNotFound(name, at.name)
	case request.Verb == "get":
		return stored, nil
	case request.Verb == "delete":
		next := stored.DeepCopy()
		next.SetDeletionTimestamp(cmp.Or(stored.GetDeletionTimestamp(), new(metav1.Now())))
		return s.store(at, next), nil
	case request.Verb == "patch":
		original, _ := stored.MarshalJSON() // It was decoded from JSON.
		if request.Body, err = jsonpatch.MergePatch(original, request.Body); err != nil {
			return nil, err
		}
	}
	if err := utiljson.Unmarshal(request.Body, &sent.Object); err != nil {
		return nil, err
	}

	if request.Verb == "create" {
		if at.name = sent.GetName(); s.objects[at] != nil {
			return nil, apierrors.NewAlreadyExists(name, at.name)
		}
		sent.SetNamespace(at.namespace)
		sent.SetUID(uuid.NewUUID())
		sent.SetGeneration(1)
		sent.SetCreationTimestamp(metav1.Now())
		return s.store(at, sent), nil
	}
	if version := sent.GetResourceVersion(); version != "" && version != stored.GetResourceVersion() {
		return nil, apierrors.NewConflict(name, at.name, errors.New("it has changed"))
	}
	if request.Subresource != "" {
		next := stored.DeepCopy()
		next.Object["status"] = sent.Object["status"]
		return s.store(at, next), nil
	}
	sent.SetUID(stored.GetUID())
	sent.SetCreationTimestamp(stored.GetCreationTimestamp())
	sent.SetDeletionTimestamp(stored.GetDeletionTimestamp())
	sent.SetGeneration(stored.GetGeneration())
	if !equality.Semantic.DeepEqual(content(sent), content(stored)) {
		sent.SetGeneration(stored.GetGeneration() + 1)
	}
	if status, ok := stored.Object["status"]; ok && manager != editor {
		sent.Object["status"] = status
	}
	return s.store(at, sent), nil
}

// content is what a generation counts.
func content(object *unstructured.Unstructured) map[string]any {
	fields := maps.Clone(object.Object)
	delete(fields, "metadata")
	delete(fields, "status")
	return fields
}

func (s *Server) store(at location, next *unstructured.Unstructured) *unstructured.Unstructured {
	next.SetResourceVersion(strconv.Itoa(len(s.history) + 1))
	w := write{at, s.objects[at], next}
	s.objects[at] = next
	if next.GetDeletionTimestamp() != nil && len(next.GetFinalizers()) == 0 {
		w.after = nil
		delete(s.objects, at)
	}
	s.history = append(s.history, w)
	s.wake()
	return next
}
