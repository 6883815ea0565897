package member

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/server/proxy"
)

const clustersPath = "/apis/core.kubeadmiral.io/v1alpha1/federatedclusters/"

// ProxyPath is where the hub serves a member's Kubernetes API.
func ProxyPath(name string) string { return clustersPath + name + "/proxy" }

// proxied returns the member whose API a path leads to.
func proxied(path string) (name string, ok bool) {
	rest, ok := strings.CutPrefix(path, clustersPath)
	name, rest, _ = strings.Cut(rest, "/")
	return name, ok && name != "" && (rest == "proxy" || strings.HasPrefix(rest, "proxy/"))
}

// proxyVerb is the verb that a request needs on federatedclusters/proxy.
func proxyVerb(r *http.Request) (verb string, ok bool) {
	// An exec starts as a GET, but can change anything.
	if proxy.IsUpgrade(r) && r.Method == http.MethodGet {
		return "create", true
	}
	verb, ok = map[string]string{
		http.MethodGet: "get", http.MethodHead: "get", http.MethodPost: "create",
		http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete",
	}[r.Method]
	return verb, ok && (verb == "create" || !proxy.IsUpgrade(r))
}

// Door serves every member's API to authenticated callers whom the hub's RBAC
// allows, and passes other requests to next.
func (f *Fleet) Door(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, ok := proxied(r.URL.Path)
		if !ok {
			next.ServeHTTP(w, r)
			return
		}
		upstream, err := f.admit(r, name)
		if err != nil {
			proxy.WriteError(w, err)
			return
		}
		upstream.Forward(w, r, ProxyPath(name))
	})
}

func (f *Fleet) admit(r *http.Request, name string) (*proxy.Upstream, error) {
	select {
	case <-f.started:
	default:
		return nil, apierrors.NewServiceUnavailable("this hub is starting, or standing by, and is not in touch with its members")
	}
	resource := corev1alpha1.Resource("federatedclusters/proxy")
	verb, ok := proxyVerb(r)
	if !ok {
		return nil, apierrors.NewMethodNotSupported(resource, r.Method)
	}
	caller, ok := request.UserFrom(r.Context())
	if !ok {
		return nil, apierrors.NewUnauthorized("Unauthorized")
	}
	// As in the API server, an authorizer's error matters only if nobody allows the request.
	decision, _, err := f.options.Authorizer.Authorize(r.Context(), authorizer.AttributesRecord{
		User: caller, Verb: verb, ResourceRequest: true, Path: r.URL.Path, Name: name,
		APIGroup: corev1alpha1.GroupName, APIVersion: corev1alpha1.GroupVersion.Version, Resource: "federatedclusters", Subresource: "proxy",
	})
	if decision != authorizer.DecisionAllow {
		return nil, apierrors.NewForbidden(resource, name, errors.Join(
			fmt.Errorf("user %q cannot %s it: that takes a ClusterRole on the hub", caller.GetName(), verb), err))
	}

	m := f.monitor(name)
	if m == nil {
		return nil, apierrors.NewNotFound(corev1alpha1.Resource("federatedclusters"), name)
	}
	l := m.link.Load()
	switch {
	case l != nil && l.unusable != nil:
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("member %s: %v", name, l.unusable))
	case l == nil:
		// client-go and kubectl wait and ask again.
		return nil, apierrors.NewTooManyRequests(fmt.Sprintf("the hub is reconnecting to member %s", name), 1)
	case l.refused.Load() || !m.claimed():
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("member %s has not joined; for why, run: kubectl describe federatedcluster %[1]s", name))
	}
	return l.conn.upstream, nil
}

// Dock returns where a member's agent holds its tunnel, once the fleet knows the member.
func (f *Fleet) Dock(name string, uid types.UID) (http.Handler, bool) {
	m := f.monitor(name)
	if m == nil || m.uid != uid {
		return nil, false
	}
	return m.dock, true
}
