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

// Hub is what a Desk works with.
type Hub struct {
	ID, Address string
	Authority   *pki.Authority
	Kube        kubernetes.Interface
	// Reader must not be a cache: an identity dies the moment its member does.
	Reader client.Reader
	Writer client.Writer
	// Dock returns where a member's agent holds its tunnel.
	Dock func(name string, uid types.UID) (http.Handler, bool)
}

// A Desk serves agents. The zero value keeps them out of the rest of the API, and asks them to come back until Open.
type Desk struct {
	hub atomic.Pointer[Hub]
}

// Open starts serving.
func (d *Desk) Open(hub Hub) { d.hub.Store(&hub) }

// Guard takes every request of a join token or an agent, and passes on the others'.
func (d *Desk) Guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, ok := request.UserFrom(r.Context())
		if !ok {
			caller = &user.DefaultInfo{Name: user.Anonymous}
		}
		tokenID, isToken := strings.CutPrefix(caller.GetName(), bootstrapapi.BootstrapUserPrefix)
		name, uid, isAgent := parseAgentUser(caller.GetName())

		var serve func(*Hub) error
		switch route := r.Method + " " + r.URL.Path; {
		case isToken && route == "POST "+RegisterPath && slices.Contains(caller.GetGroups(), joinGroup):
			serve = func(h *Hub) error {
				return exchange(w, r, func(ctx context.Context, asked Request) (Response, error) {
					return h.register(ctx, tokenID, asked, r.URL.Query().Has("dryRun"))
				})
			}
		case isAgent && route == "POST "+RenewPath:
			serve = func(h *Hub) error {
				return exchange(w, r, func(ctx context.Context, asked Request) (Response, error) { return h.renew(ctx, name, uid, asked) })
			}
		case isAgent && route == "GET "+TunnelPath:
			serve = func(h *Hub) error { return h.tunnel(w, r, name, uid) }
		case isToken:
			proxy.WriteError(w, refusal(http.StatusForbidden, metav1.StatusReasonForbidden, "a join token can register a new member with flotilla agent, and nothing else"))
			return
		case isAgent:
			proxy.WriteError(w, refusal(http.StatusForbidden, metav1.StatusReasonForbidden, "an agent can hold its own tunnel and renew its certificate, and nothing else"))
			return
		case r.URL.Path == RenewPath:
			// The caller's certificate may have expired, so it gets no further.
			proxy.WriteError(w, refusal(http.StatusForbidden, metav1.StatusReasonForbidden, "only an agent can renew its certificate"))
			return
		default:
			next.ServeHTTP(w, r)
			return
		}

		err := error(apierrors.NewServiceUnavailable("this hub is starting, or standing by"))
		if hub := d.hub.Load(); hub != nil {
			err = serve(hub)
		}
		if err != nil {
			proxy.WriteError(w, err)
		}
	})
}

// exchange bounds a request itself, since the API server's limits come later in the chain.
func exchange(w http.ResponseWriter, r *http.Request, answer func(context.Context, Request) (Response, error)) error {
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

func refusal(code int32, reason metav1.StatusReason, message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: message}}
}
