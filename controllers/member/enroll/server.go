package enroll

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/server/pki"
	"github.com/flotilla-sh/flotilla/server/proxy"
)

const (
	maxRequestBytes = 64 << 10
	requestTimeout  = 30 * time.Second
)

// Options are what a Server needs from its hub.
type Options struct {
	HubID, Address string
	Authority      *pki.Authority
	Kube           kubernetes.Interface
	// Client must not read from a cache: an agent's certificate is void the moment its member is gone or replaced.
	Client       client.Client
	TunnelServer func(name string, incarnation types.UID) (http.Handler, bool)
}

// A Server serves agents. The zero value keeps them out of the rest of the API, and is unavailable until Start.
type Server struct {
	options Options
	started atomic.Bool
}

// Start may be called once.
func (s *Server) Start(options Options) {
	s.options = options
	s.started.Store(true)
}

// Confine takes every request made with a join token or an agent's certificate, and passes the others to next.
func (s *Server) Confine(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := s.serve(w, r, next); err != nil {
			proxy.WriteError(w, err)
		}
	})
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	caller, ok := request.UserFrom(r.Context())
	if !ok {
		caller = &user.DefaultInfo{Name: user.Anonymous}
	}
	tokenID, isToken := strings.CutPrefix(caller.GetName(), bootstrapapi.BootstrapUserPrefix)
	name, incarnation, isAgent := parseAgentUser(caller.GetName())

	switch route := r.Method + " " + r.URL.Path; {
	case isToken && (route != "POST "+RegisterPath || !slices.Contains(caller.GetGroups(), joinGroup)):
		return statusError(http.StatusForbidden, metav1.StatusReasonForbidden, "a join token can register a member with flotilla agent, and nothing else")
	case isAgent && route != "POST "+RenewPath && route != "GET "+TunnelPath:
		return statusError(http.StatusForbidden, metav1.StatusReasonForbidden, "an agent can hold its own tunnel and renew its certificate, and nothing else")
	case !isAgent && r.URL.Path == RenewPath:
		// An expired certificate is accepted at this path, so the request must get no further.
		return statusError(http.StatusForbidden, metav1.StatusReasonForbidden, "only an agent can renew its certificate")
	case !isToken && !isAgent:
		next.ServeHTTP(w, r)
		return nil
	case !s.started.Load():
		return apierrors.NewServiceUnavailable("this hub is starting, or standing by")
	case isToken:
		return serveJSON(w, r, func(ctx context.Context, asked Request) (Response, error) {
			return s.register(ctx, tokenID, asked, r.URL.Query().Has("dryRun"))
		})
	case r.URL.Path == RenewPath:
		return serveJSON(w, r, func(ctx context.Context, asked Request) (Response, error) {
			return s.renew(ctx, name, incarnation, asked)
		})
	}
	return s.serveTunnel(w, r, name, incarnation)
}

// serveJSON decodes a Request and sends the answer. It sets its own limits, since the API server's filters have not run yet.
func serveJSON(w http.ResponseWriter, r *http.Request, answer func(context.Context, Request) (Response, error)) error {
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	if err := http.NewResponseController(w).SetReadDeadline(time.Now().Add(requestTimeout)); err != nil {
		return err
	}
	var asked Request
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestBytes)).Decode(&asked)
	if tooLarge := (*http.MaxBytesError)(nil); errors.As(err, &tooLarge) {
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the limit is %d KiB", maxRequestBytes>>10))
	}
	if err != nil {
		return apierrors.NewBadRequest("the request is not valid JSON: " + err.Error())
	}
	response, err := answer(ctx, asked)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(response) // If the agent has gone, it will ask again.
	return nil
}

func statusError(code int32, reason metav1.StatusReason, message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: message}}
}
