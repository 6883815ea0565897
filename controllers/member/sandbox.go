package member

import (
	"errors"
	"net/http"

	"k8s.io/apimachinery/pkg/types"

	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

var errSandboxElsewhere = errors.New(`its sandbox is not running in this hub; "kubectl get kinkclusters -A" says why`)

// checkSandbox fails for a sandbox that this hub does not serve at the connection's address. Beside its
// original, a restored or copied hub would find the original's sandbox there, which accepts the same credentials.
func (c *connection) checkSandbox() error {
	cluster := c.monitor.cluster()
	if health.IsSandbox(cluster) && !c.monitor.fleet.options.SandboxListens(types.UID(cluster.Annotations[infrav1.KinkClusterUIDAnnotation]), c.upstream.URL.Port()) {
		return errSandboxElsewhere
	}
	return nil
}

// checkedTransport sends a request only if check passes.
type checkedTransport struct {
	next  http.RoundTripper
	check func() error
}

func (t *checkedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := t.check(); err != nil {
		return nil, refuse(request, err)
	}
	return t.next.RoundTrip(request)
}
