// Package agent joins a cluster that the hub cannot dial.
//
// It trades a join token for an identity, which it keeps in a Secret in the
// cluster, and holds a tunnel out to the hub. Over that it serves the cluster's
// API under its own credential, so the hub stores none. It connects the hub to
// nothing else, except, if asked to, the cluster's own endpoints.
package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/controllers/member/enroll"
	"github.com/flotilla-sh/flotilla/server/pki"
	"github.com/flotilla-sh/flotilla/server/proxy"
	"github.com/flotilla-sh/flotilla/server/tunnel"
)

const (
	// attemptTimeout bounds one request to the hub or the cluster.
	attemptTimeout = 15 * time.Second
	// The pause between rounds of attempts grows from minPause to maxPause,
	// which is well inside the time that a hub gives a silent member.
	minPause, maxPause = 50 * time.Millisecond, 3 * time.Second
)

// ErrUnjoined ends an agent whose member was unjoined while it ran.
var ErrUnjoined = errors.New("the member has been unjoined")

// ErrReplaced ends an agent whose member was replaced while it ran.
var ErrReplaced = errors.New("the member has been replaced")

// Options say how an agent joins.
type Options struct {
	// Join is the join kubeconfig. Its address and CA are needed after its token has expired.
	Join *rest.Config
	// Hubs replace the address in Join, and are tried in turn.
	Hubs []string
	// Cluster reaches the agent's own API server as an administrator.
	Cluster *rest.Config
	// Name, if unset, is the name that the cluster joined under, or else is made from its ID.
	Name string
	// Replace says that Join was made for replacing the member Name.
	Replace bool
	// Labels are given to a new member.
	Labels map[string]string
	// PodTraffic lets the hub connect to the addresses in the cluster's EndpointSlices.
	PodTraffic bool
	// Connected is called each time a tunnel opens.
	Connected func(name, hub string)
	Log       logr.Logger
}

type agent struct {
	Options
	kube     kubernetes.Interface
	handler  http.Handler
	identity identity
	// wasConnected says that this run has held a tunnel.
	wasConnected bool
}

// permanentError marks an error that no retry will cure.
type permanentError struct{ error }

func (p permanentError) Unwrap() error { return p.error }

// Run returns nil when ctx ends. It outlasts any outage, and gives up only on a refusal.
func Run(ctx context.Context, options Options) error {
	a, err := newAgent(ctx, options)
	if err == nil {
		err = a.run(ctx)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func newAgent(ctx context.Context, options Options) (*agent, error) {
	a := &agent{Options: options}
	if len(a.Hubs) == 0 {
		a.Hubs = []string{a.Join.Host}
	}
	config := rest.CopyConfig(a.Cluster)
	config.QPS = -1
	api, err := proxy.NewUpstream("the agent's API server", config)
	if err != nil {
		return nil, err
	}
	if a.kube, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	if err := access.CheckAdministrator(attempt, a.kube, config.Host); err != nil {
		return nil, err
	}
	if err := a.loadIdentity(attempt); err != nil {
		return nil, err
	}

	if isNew := len(a.identity.certificate) == 0 && !a.Replace; !isNew && len(a.Labels) > 0 {
		a.Log.Info("Labels count only when a member first joins; change them on the hub with kubectl label federatedcluster")
	}

	dial := func(context.Context, string) (net.Conn, error) {
		return nil, errors.New("it carries no pod traffic; start it with --pod-traffic")
	}
	if a.PodTraffic {
		dial = endpointDialer(ctx, a.kube, member.DialTCP)
	}
	relay := tunnel.Relay(dial)
	a.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodConnect {
			relay.ServeHTTP(w, r)
			return
		}
		api.Forward(w, r, "")
	})
	return a, nil
}

func (a *agent) run(ctx context.Context) error {
	// An outage is logged once for each hub, not once for each attempt.
	reported := map[string]bool{}
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		for _, address := range a.Hubs {
			started := time.Now()
			opened, err := a.attempt(ctx, address)
			if ctx.Err() != nil || errors.As(err, &permanentError{}) {
				return err
			}
			if opened {
				clear(reported)
				if time.Since(started) > maxPause {
					pause = minPause
				}
			}
			// A hub needs a moment to notice a member that has just registered.
			expected := apierrors.IsServiceUnavailable(err) && pause <= 8*minPause
			if kind := fmt.Sprint(address, apierrors.ReasonForError(err)); !reported[kind] && !expected {
				reported[kind] = true
				a.Log.Info("Not connected to the hub; retrying", "hub", address, "why", err.Error())
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait.Jitter(pause/2, 1)):
		}
	}
}

// attempt holds one tunnel for as long as it lasts, and returns why it ended or never opened.
func (a *agent) attempt(ctx context.Context, address string) (opened bool, err error) {
	if len(a.identity.certificate) == 0 {
		if err := a.register(ctx, address); err != nil {
			return false, err
		}
	}
	streams, err := a.openTunnel(ctx, address)
	if err != nil {
		return false, a.handleRejection(ctx, address, err)
	}
	a.wasConnected = true
	a.Connected(a.identity.name, address)

	server := &http.Server{Handler: a.handler, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	defer server.Close()
	ended := make(chan error, 1)
	go func() { ended <- server.Serve(streams) }()
	for {
		if pki.Due(a.identity.certificate, enroll.CertificateLife, time.Now()) {
			if err := a.renew(ctx, address); err != nil && ctx.Err() == nil {
				a.Log.Error(err, "Cannot renew the agent's certificate; retrying in an hour")
			}
		}
		select {
		case <-ctx.Done():
			return true, ctx.Err()
		case err := <-ended:
			return true, err
		case <-time.After(time.Hour):
		}
	}
}

// handleRejection decides what to do when the hub will not open a tunnel.
func (a *agent) handleRejection(ctx context.Context, address string, err error) error {
	switch gone := apierrors.IsGone(err); {
	case gone && a.wasConnected && apierrors.ReasonForError(err) == enroll.ReasonReplaced:
		return permanentError{ErrReplaced}
	case gone && a.wasConnected:
		return permanentError{ErrUnjoined}
	case gone && a.identity.tokenID == enroll.TokenID(a.Join.BearerToken):
		// Registering again with the same token would let an automatic restart undo a forced unjoin or a replacement.
		return permanentError{fmt.Errorf("%w. To join again, use a new join kubeconfig from: flotilla kubeconfig --join", err)}
	case gone:
		a.identity.certificate = nil
	case apierrors.IsUnauthorized(err):
		// The certificate has expired, but the hub still accepts it for a renewal.
		if again := a.renew(ctx, address); apierrors.IsGone(again) {
			return a.handleRejection(ctx, address, again)
		} else if again != nil {
			return apierrors.NewUnauthorized("the hub rejects the agent's certificate, and renewing it failed: " + again.Error())
		}
	}
	return err
}
