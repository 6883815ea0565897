package simulate

import (
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"
)

// RefuseStreams answers the API requests that would make the API server dial a
// node or pod. Those addresses are fiction, and may be real on the user's network.
func RefuseStreams(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		info, ok := request.RequestInfoFrom(r.Context())
		if !ok || info.APIGroup != "" || !dialsOut(info.Subresource) {
			next.ServeHTTP(w, r)
			return
		}
		refusal := apierrors.NewBadRequest(fmt.Sprintf(
			"%s/%s is not available in a sandbox: the node is simulated and runs no containers", info.Resource, info.Subresource))
		responsewriters.ErrorNegotiated(refusal, scheme.Codecs, schema.GroupVersion{Version: "v1"}, w, r)
	})
}

func dialsOut(subresource string) bool {
	switch subresource {
	case "log", "exec", "attach", "portforward", "proxy":
		return true
	}
	return false
}
