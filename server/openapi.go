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

// documentLife is how long documents are kept after the last request for one.
// Clients cache them too.
const documentLife = 2 * time.Minute

// openAPI builds each OpenAPI document when it is asked for. Built ahead, as
// kube-apiserver does, they take more time and memory than all the rest.
type openAPI struct {
	api *apiServer

	mu        sync.Mutex
	documents map[string]*document
	idle      *time.Timer
}

// source is what one document is built from.
type source struct {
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
	o.idle = time.AfterFunc(documentLife, o.forget)
	return o
}

func (o *openAPI) forget() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.idle.Stop()
	clear(o.documents)
}

func (o *openAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	sources, err := o.sources()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	path := strings.TrimPrefix(r.URL.Path, "/openapi/v3/")
	switch src, known := sources[path]; {
	case r.URL.Path == "/openapi/v2":
		var all source
		for _, src := range sources {
			all.routes, all.crds = append(all.routes, src.routes...), append(all.crds, src.crds...)
		}
		o.serve(w, r, path, all, buildV2)
	case r.URL.Path == "/openapi/v3" || path == "":
		index := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}
		for path, src := range sources {
			index.Paths[path] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: "/openapi/v3/" + path + "?hash=" + src.hash()}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(index) // Only a client that has gone makes it fail.
	case known:
		if r.URL.Query().Get("hash") == src.hash() {
			w.Header().Set("Cache-Control", "public, immutable, max-age=31536000")
		}
		// The library would look for a hash of the content there, which is unknown until that is built.
		r = r.Clone(r.Context())
		r.URL.RawQuery = ""
		o.serve(w, r, path, src, func(src source) (http.Handler, error) { return buildV3(path, src) })
	default:
		http.NotFound(w, r)
	}
}

func (o *openAPI) serve(w http.ResponseWriter, r *http.Request, path string, src source, build func(source) (http.Handler, error)) {
	hash := src.hash()
	o.mu.Lock()
	doc := o.documents[path]
	if doc == nil || doc.hash != hash {
		doc = &document{hash, sync.OnceValues(func() (http.Handler, error) { return build(src) })}
		o.documents[path] = doc
	}
	o.idle.Reset(documentLife)
	o.mu.Unlock()

	handler, err := doc.handler()
	if err != nil {
		w.Header().Del("Cache-Control")
		http.Error(w, fmt.Sprintf("build the OpenAPI document: %v", err), http.StatusInternalServerError)
		return
	}
	handler.ServeHTTP(w, r)
}

// sources returns what is served, by path, such as "apis/apps/v1".
func (o *openAPI) sources() (map[string]source, error) {
	sources := map[string]source{}
	for _, routes := range slices.Concat(o.api.builtIn.Handler.GoRestfulContainer.RegisteredWebServices(),
		o.api.custom.GenericAPIServer.Handler.GoRestfulContainer.RegisteredWebServices()) {
		sources[strings.TrimPrefix(routes.RootPath(), "/")] = source{routes: []*restful.WebService{routes}}
	}
	crds, err := o.api.crds.List(labels.Everything())
	for _, crd := range crds {
		for _, version := range crd.Spec.Versions {
			path := "apis/" + crd.Spec.Group + "/" + version.Name
			// A built-in version hides a CRD that claims it.
			if src := sources[path]; src.routes == nil && version.Served && apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
				sources[path] = source{crds: append(src.crds, crdVersion{crd, version.Name})}
			}
		}
	}
	return sources, err
}

// hash changes whenever the document would.
func (s source) hash() string {
	parts := []string{kubernetesVersion}
	for _, c := range s.crds {
		parts = append(parts, fmt.Sprint(c.crd.UID, c.crd.Generation, c.version))
	}
	slices.Sort(parts)
	return fmt.Sprintf("%X", sha256.Sum256([]byte(strings.Join(parts, "\n"))))
}
