package member

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/connrotation"

	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
	"github.com/flotilla-sh/flotilla/server/proxy"
)

// maxNamespaceBytes is more than an API server stores of one object.
const maxNamespaceBytes = 4 << 20

// clusterID is the ID of the cluster that the member stands for. It is empty until the first
// contact, and for a sandbox, at whose address nothing else can answer.
func (m *monitor) clusterID() string {
	cluster := m.cluster()
	if health.IsSandbox(cluster) {
		return ""
	}
	return cmp.Or(cluster.Annotations[access.ClusterIDAnnotation], m.claimedID())
}

// identified keeps requests away from any cluster but the member's own.
func (c *connection) identified(next http.RoundTripper) http.RoundTripper {
	return &identityTransport{next: next, address: c.config.Host, clusterID: c.monitor.clusterID, swapped: func() error {
		c.claimInDoubt.Store(true)
		c.checkSoon()
		return access.Swapped(c.monitor.name)
	}}
}

// identityTransport asks a cluster for its ID ahead of each write, list and watch, and before it believes that an object is absent.
//
// No earlier answer will do. Behind a load balancer or an agent, one cluster takes the place of another without a failed request or a new socket.
type identityTransport struct {
	next    http.RoundTripper
	address string
	// clusterID is the answer to expect. While it is empty, nothing is asked.
	clusterID func() string
	// swapped is called when another cluster answers, and returns the error for the request.
	swapped func() error
}

func (t *identityTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	id, query := t.clusterID(), request.URL.Query()
	switch writes := request.Method != http.MethodGet || proxy.IsUpgrade(request); {
	case id == "", !writes && strings.HasSuffix(request.URL.Path, "/healthz"):
		return t.next.RoundTrip(request)
	case writes, query.Has("limit"), query.Has("watch"):
		answer, err := t.identify(request, id)
		if err != nil || answer.StatusCode != http.StatusOK {
			return answer, refuse(request, err)
		}
		if writes && answer.ProtoMajor == 2 {
			request = request.WithContext(context.WithValue(request.Context(), sameSocketKey{}, true))
		}
		return t.next.RoundTrip(request)
	}

	response, err := t.next.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusNotFound {
		return response, err
	}
	if answer, err := t.identify(request, id); err != nil || answer.StatusCode != http.StatusOK {
		_ = response.Body.Close() // It is not passed on.
		return answer, err
	}
	return response, nil
}

// identify returns the cluster's answer about its ID. If that is 200 OK, the ID is right and the body is closed.
// Otherwise it is a failure, such as Unauthorized, that stands for the answer to request.
func (t *identityTransport) identify(request *http.Request, id string) (*http.Response, error) {
	question, err := http.NewRequestWithContext(request.Context(), http.MethodGet, strings.TrimSuffix(t.address, "/")+"/api/v1/namespaces/"+metav1.NamespaceSystem, nil)
	if err != nil {
		return nil, err
	}
	question.Header = http.Header{"Accept": {runtime.ContentTypeJSON}, "User-Agent": {userAgent}, "Authorization": request.Header["Authorization"]}
	answer, err := t.next.RoundTrip(question)
	// NotFound would be taken to be about the request's own object.
	if err != nil || (answer.StatusCode >= http.StatusBadRequest && answer.StatusCode != http.StatusNotFound) {
		return answer, err
	}
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("read the cluster's ID from namespace %s: the answer was %s", metav1.NamespaceSystem, answer.Status)
	}
	var system metav1.PartialObjectMetadata
	body, err := io.ReadAll(io.LimitReader(answer.Body, maxNamespaceBytes))
	if err = cmp.Or(err, json.Unmarshal(body, &system)); err != nil {
		return nil, fmt.Errorf("read the cluster's ID from namespace %s: %w", metav1.NamespaceSystem, err)
	}
	if string(system.UID) != id {
		return nil, t.swapped()
	}
	return answer, nil
}

// sameSocketKey marks a write that shares its socket with the question about the cluster's ID, as HTTP/2 lets it.
type sameSocketKey struct{}

var errSocketLost = errors.New("the connection was lost before the write was sent")

// keepingSockets stops a transport from opening a new socket for such a write, since another cluster may be at its far end.
func keepingSockets(dial connrotation.DialFunc) connrotation.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if ctx.Value(sameSocketKey{}) != nil {
			return nil, errSocketLost
		}
		return dial(ctx, network, address)
	}
}
