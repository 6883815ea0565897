package services

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// memoryAPI is as much of a member's API server as the controller uses. It is a
// transport for real clients, and needs no sockets, so it runs on a virtual clock.
type memoryAPI struct {
	mu sync.Mutex
	// objects are by "resource/namespace/name", and never changed in place.
	objects map[string]*unstructured.Unstructured
	// history[i] has resource version i+1.
	history []revision
	changed chan struct{}

	// refuse, if set, is asked about each request, and about each open watch when it is set.
	refuse func(r *http.Request) bool
	// down makes those requests fail to connect.
	down bool
	// hang makes writes wait for ever, and watchLag delays each event.
	hang     bool
	watchLag time.Duration
	// onlyPreferClose makes it refuse any other trafficDistribution, as Kubernetes 1.31 to 1.33 do.
	onlyPreferClose bool
	// writes are the hub's, as "METHOD resource/namespace/name".
	writes []string
}

type revision struct {
	key           string
	before, after *unstructured.Unstructured
}

var (
	apiPath = regexp.MustCompile(`^/apis?/((?:[^/]+\.[^/]+/)?v[^/]+)(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+))?(?:/status)?$`)
	kinds   = map[string]string{
		"endpointslices": "EndpointSlice", "services": "Service", "namespaces": "Namespace", "serviceexports": "ServiceExport", "serviceimports": "ServiceImport",
	}
)

func newMemoryAPI() *memoryAPI {
	return &memoryAPI{objects: map[string]*unstructured.Unstructured{}, changed: make(chan struct{})}
}

// locked runs change with the lock held, and wakes the watches.
func (a *memoryAPI) locked(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
	close(a.changed)
	a.changed = make(chan struct{})
}

func (a *memoryAPI) takeWrites() (writes []string) {
	a.locked(func() { writes, a.writes = a.writes, nil })
	return writes
}

func (a *memoryAPI) RoundTrip(r *http.Request) (*http.Response, error) {
	path := apiPath.FindStringSubmatch(r.URL.Path)
	version, namespace, resource, name := path[1], path[2], path[3], path[4]
	prefix := strings.TrimSuffix(resource+"/"+namespace, "/") + "/"
	selector, err := labels.Parse(r.URL.Query().Get("labelSelector"))
	if err != nil {
		return nil, err
	}
	matches := func(key string, object *unstructured.Unstructured) bool {
		return object != nil && strings.HasPrefix(key, prefix) && selector.Matches(labels.Set(object.GetLabels()))
	}

	var reply any
	var hang bool
	a.locked(func() {
		hang = a.hang && r.Method != http.MethodGet
		switch {
		case hang:
		case a.down && a.refuse(r):
			err = io.ErrClosedPipe
		case a.refuse != nil && a.refuse(r):
			reply = apierrors.NewForbidden(schema.GroupResource{Resource: resource}, name, io.ErrClosedPipe)
		case r.URL.Query().Has("watch"):
		case r.Method == http.MethodGet && name == "":
			var items []any
			for _, key := range slices.Sorted(maps.Keys(a.objects)) {
				if matches(key, a.objects[key]) {
					items = append(items, a.objects[key])
				}
			}
			reply = map[string]any{"apiVersion": version, "kind": kinds[resource] + "List", "metadata": map[string]any{"resourceVersion": strconv.Itoa(len(a.history))}, "items": items}
		default:
			reply, err = a.serveObject(r, resource+"/"+namespace+"/", name)
		}
	})
	if hang {
		<-r.Context().Done()
		err = r.Context().Err()
	}
	if err != nil {
		return nil, err
	}

	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}}
	if reply == nil {
		response.Body = a.serveWatch(r, matches)
		return response, nil
	}
	if failure, ok := reply.(*apierrors.StatusError); ok {
		failure.ErrStatus.APIVersion, failure.ErrStatus.Kind = "v1", "Status"
		reply, response.StatusCode = failure.ErrStatus, int(failure.ErrStatus.Code)
	}
	body, err := json.Marshal(reply)
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, err
}

// serveObject returns an object or a StatusError. It needs the lock held.
func (a *memoryAPI) serveObject(r *http.Request, prefix, name string) (any, error) {
	sent, before := &unstructured.Unstructured{}, a.objects[prefix+name]
	if r.Method != http.MethodPost && before == nil {
		return apierrors.NewNotFound(schema.GroupResource{}, name), nil
	}
	if r.Method == http.MethodGet {
		return before, nil
	}
	if r.Method == http.MethodDelete {
		a.writes = append(a.writes, "DELETE "+prefix+name)
		a.store(prefix+name, nil)
		return before, nil
	}

	body, err := io.ReadAll(r.Body)
	if err == nil && r.Method == http.MethodPatch {
		original, _ := before.MarshalJSON()
		body, err = jsonpatch.MergePatch(original, body)
	}
	if err := cmp.Or(err, sent.UnmarshalJSON(body)); err != nil {
		return nil, err
	}
	key := prefix + sent.GetName()
	a.writes = append(a.writes, r.Method+" "+key)
	distribution, _, _ := unstructured.NestedString(sent.Object, "spec", "trafficDistribution")
	switch {
	case a.onlyPreferClose && prefix == "services/"+web.Namespace+"/" && distribution != "" && distribution != "PreferClose":
		unsupported := field.NotSupported(field.NewPath("spec", "trafficDistribution"), distribution, []string{"PreferClose"})
		return apierrors.NewInvalid(schema.GroupKind{Kind: "Service"}, key, field.ErrorList{unsupported}), nil
	case r.Method == http.MethodPost && a.objects[key] != nil:
		return apierrors.NewAlreadyExists(schema.GroupResource{}, key), nil
	case r.Method != http.MethodPost && sent.GetResourceVersion() != before.GetResourceVersion():
		return apierrors.NewConflict(schema.GroupResource{}, key, io.ErrClosedPipe), nil
	}
	a.store(key, sent)
	return sent, nil
}

// store writes an object, or deletes it for nil. It needs the lock held.
func (a *memoryAPI) store(key string, object *unstructured.Unstructured) {
	before := a.objects[key]
	a.history = append(a.history, revision{key, before, object})
	if object == nil {
		delete(a.objects, key)
		return
	}
	a.objects[key] = object
	object.SetResourceVersion(strconv.Itoa(len(a.history)))
	object.SetUID(types.UID(fmt.Sprint("uid-", len(a.history))))
	if before != nil {
		object.SetUID(before.GetUID())
	}
	if spec, _ := object.Object["spec"].(map[string]any); object.GetKind() == "Service" && spec["clusterIP"] == nil {
		spec["clusterIP"] = "10.96.0.9"
	}
}

func (a *memoryAPI) serveWatch(r *http.Request, matches func(string, *unstructured.Unstructured) bool) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() {
		defer writer.Close()
		version, _ := strconv.Atoi(r.URL.Query().Get("resourceVersion"))
		for {
			a.mu.Lock()
			unsent, changed, lag, refused := a.history[version:], a.changed, a.watchLag, a.refuse != nil && a.refuse(r)
			a.mu.Unlock()
			if refused {
				return
			}
			for _, change := range unsent {
				version++
				kind, object := "MODIFIED", change.after
				switch was, is := matches(change.key, change.before), matches(change.key, change.after); {
				case !was && !is:
					continue
				case !was:
					kind = "ADDED"
				case !is:
					kind, object = "DELETED", change.before.DeepCopy()
					object.SetResourceVersion(strconv.Itoa(version))
				}
				time.Sleep(lag)
				if json.NewEncoder(writer).Encode(map[string]any{"type": kind, "object": object}) != nil {
					return
				}
			}
			select {
			case <-changed:
			case <-r.Context().Done():
				return
			}
		}
	}()
	return reader
}
