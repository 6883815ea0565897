// Package proxy serves each member's Kubernetes API through the hub, to the
// callers whom the hub's RBAC allows on federatedclusters/proxy.
package proxy

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	serverproxy "github.com/flotilla-sh/flotilla/server/proxy"
)

const clustersPath = "/apis/core.kubeadmiral.io/v1alpha1/federatedclusters/"

// Path is where the hub serves a member's Kubernetes API.
func Path(member string) string { return clustersPath + member + "/proxy" }

// SplitURL undoes the adding of a member's Path to a hub's address. Any other URL comes back whole, with false.
func SplitURL(url string) (hub, member string, ok bool) {
	hub, rest, _ := strings.Cut(url, clustersPath)
	if member, ok = parsePath(clustersPath + rest); !ok {
		return url, "", false
	}
	return hub, member, true
}

// Fleet is what a Handler needs of a member.Fleet.
type Fleet interface {
	Started() <-chan struct{}
	Upstream(member string) (*serverproxy.Upstream, error)
}

// Handler forwards requests to members.
type Handler struct {
	Fleet Fleet
	// Authorizer must be set before Fleet starts.
	Authorizer authorizer.UnconditionalAuthorizer
}

// Intercept serves the requests under a member's Path, and passes the others to next.
func (h *Handler) Intercept(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if member, ok := parsePath(r.URL.Path); !ok {
			next.ServeHTTP(w, r)
		} else if upstream, err := h.authorize(r, member); err != nil {
			serverproxy.WriteError(w, err)
		} else {
			upstream.Forward(w, r, Path(member))
		}
	})
}

func parsePath(path string) (member string, ok bool) {
	rest, ok := strings.CutPrefix(path, clustersPath)
	member, rest, _ = strings.Cut(rest, "/")
	return member, ok && member != "" && (rest == "proxy" || strings.HasPrefix(rest, "proxy/"))
}

// verbOf returns the verb that a request needs on federatedclusters/proxy.
func verbOf(r *http.Request) (verb string, ok bool) {
	if serverproxy.IsUpgrade(r) {
		// An exec may start as a GET, but can change anything.
		return "create", r.Method == http.MethodGet || r.Method == http.MethodPost
	}
	verb, ok = map[string]string{
		http.MethodGet: "get", http.MethodHead: "get", http.MethodPost: "create",
		http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete",
	}[r.Method]
	return verb, ok
}

// authorize returns the member's API server, if the caller may make this request of it.
func (h *Handler) authorize(r *http.Request, member string) (*serverproxy.Upstream, error) {
	select {
	case <-h.Fleet.Started():
	default:
		return nil, apierrors.NewServiceUnavailable("this hub is starting, or standing by, and is not in touch with its members")
	}
	resource := corev1alpha1.Resource("federatedclusters/proxy")
	verb, ok := verbOf(r)
	if !ok {
		return nil, apierrors.NewMethodNotSupported(resource, r.Method)
	}
	caller, ok := request.UserFrom(r.Context())
	if !ok {
		return nil, apierrors.NewUnauthorized("Unauthorized")
	}
	// As in the API server, an authorizer's error matters only if nobody allows the request.
	decision, _, err := h.Authorizer.Authorize(r.Context(), authorizer.AttributesRecord{
		User: caller, Verb: verb, ResourceRequest: true, Path: r.URL.Path, Name: member,
		APIGroup: corev1alpha1.GroupName, APIVersion: corev1alpha1.GroupVersion.Version, Resource: "federatedclusters", Subresource: "proxy",
	})
	if decision != authorizer.DecisionAllow {
		return nil, apierrors.NewForbidden(resource, member, errors.Join(
			fmt.Errorf("user %q cannot %s it: that takes a ClusterRole on the hub", caller.GetName(), verb), err))
	}
	return h.Fleet.Upstream(member)
}
