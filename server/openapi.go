package server

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/emicklei/go-restful/v3"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kube-openapi/pkg/handler3"
)

// documentTTL is how long documents are kept after the last request for one.
// Clients cache them too.
const documentTTL = 2 * time.Minute

// openAPI builds each OpenAPI document when it is asked for. Built ahead, as
// kube-apiserver does, they take more time and memory than all the rest.
type openAPI struct {
	api *apiServer

	mu        sync.Mutex
	documents map[string]*document
	idle      *time.Timer
}

// documentInput is what one document is built from.
type documentInput struct {
	routes []*restful.WebService
	crds   []crdVersion
}

type crdVersion struct {
	crd     *apiextensionsv1.CustomResourceDefinition
	version string
}

type document struct {
	hash    string
	handler func() (http.Handler, error)
}

func newOpenAPI(api *apiServer) *openAPI {
	o := &openAPI{api: api, documents: map[string]*document{}}
	o.idle = time.AfterFunc(documentTTL, o.forget)
	return o
}

func (o *openAPI) forget() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.idle.Stop()
	clear(o.documents)
}

func (o *openAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	inputs, err := o.inputs()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	path := strings.TrimPrefix(r.URL.Path, "/openapi/v3/")
	switch input, known := inputs[path]; {
	case r.URL.Path == "/openapi/v2":
		var all documentInput
		for _, input := range inputs {
			all.routes, all.crds = append(all.routes, input.routes...), append(all.crds, input.crds...)
		}
		o.serve(w, r, path, all, buildV2)
	case r.URL.Path == "/openapi/v3" || path == "":
		index := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}
		for path, input := range inputs {
			index.Paths[path] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: "/openapi/v3/" + path + "?hash=" + input.hash()}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(index) // Only a client that has gone makes it fail.
	case known:
		if r.URL.Query().Get("hash") == input.hash() {
			w.Header().Set("Cache-Control", "public, immutable, max-age=31536000")
		}
		// The library would look for a hash of the content there, which is unknown until that is built.
		r = r.Clone(r.Context())
		r.URL.RawQuery = ""
		o.serve(w, r, path, input, func(input documentInput) (http.Handler, error) { return buildV3(path, input) })
	default:
		http.NotFound(w, r)
	}
}

func (o *openAPI) serve(w http.ResponseWriter, r *http.Request, path string, input documentInput, build func(documentInput) (http.Handler, error)) {
	hash := input.hash()
	o.mu.Lock()
	doc := o.documents[path]
	if doc == nil || doc.hash != hash {
		doc = &document{hash, sync.OnceValues(func() (http.Handler, error) { return build(input) })}
		o.documents[path] = doc
	}
	o.idle.Reset(documentTTL)
	o.mu.Unlock()

	handler, err := doc.handler()
	if err != nil {
		w.Header().Del("Cache-Control")
		http.Error(w, fmt.Sprintf("build the OpenAPI document: %v", err), http.StatusInternalServerError)
		return
	}
	handler.ServeHTTP(w, r)
}

// inputs returns what is served, by path, such as "apis/apps/v1".
func (o *openAPI) inputs() (map[string]documentInput, error) {
	inputs := map[string]documentInput{}
	for _, routes := range slices.Concat(o.api.builtIn.Handler.GoRestfulContainer.RegisteredWebServices(),
		o.api.custom.GenericAPIServer.Handler.GoRestfulContainer.RegisteredWebServices()) {
		inputs[strings.TrimPrefix(routes.RootPath(), "/")] = documentInput{routes: []*restful.WebService{routes}}
	}
	crds, err := o.api.crds.List(labels.Everything())
	for _, crd := range crds {
		for _, version := range crd.Spec.Versions {
			path := "apis/" + crd.Spec.Group + "/" + version.Name
			// A built-in version hides a CRD that claims it.
			if input := inputs[path]; input.routes == nil && version.Served && apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
				inputs[path] = documentInput{crds: append(input.crds, crdVersion{crd, version.Name})}
			}
		}
	}
	return inputs, err
}

// hash changes whenever the document would.
func (s documentInput) hash() string {
	parts := []string{kubernetesVersion}
	for _, c := range s.crds {
		parts = append(parts, fmt.Sprint(c.crd.UID, c.crd.Generation, c.version))
	}
	slices.Sort(parts)
	return fmt.Sprintf("%X", sha256.Sum256([]byte(strings.Join(parts, "\n"))))
}
