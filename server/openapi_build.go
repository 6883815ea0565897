package server

import (
	"net/http"
	"sync"

	"github.com/emicklei/go-restful/v3"
	extensions "k8s.io/apiextensions-apiserver/pkg/apiserver"
	crdbuilder "k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	openapinamer "k8s.io/apiserver/pkg/endpoints/openapi"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/apiserver/pkg/server/routes"
	utilopenapi "k8s.io/apiserver/pkg/util/openapi"
	aggregatorscheme "k8s.io/kube-aggregator/pkg/apiserver/scheme"
	"k8s.io/kube-openapi/pkg/builder"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/common/restfuladapter"
	"k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	generatedopenapi "k8s.io/kubernetes/pkg/generated/openapi"
)

var (
	definitions     = utilopenapi.GetOpenAPIDefinitionsWithoutDisabledFeatures(generatedopenapi.GetOpenAPIDefinitions)
	definitionNamer = sync.OnceValue(func() *openapinamer.DefinitionNamer {
		return openapinamer.NewDefinitionNamer(legacyscheme.Scheme, extensions.Scheme, aggregatorscheme.Scheme)
	})
)

func openAPIInfo() *spec.Info {
	return &spec.Info{InfoProps: spec.InfoProps{Title: "Kubernetes", Version: kubernetesVersion}}
}

// openAPIV3Config is made afresh for each use, since builders write to it.
func openAPIV3Config() *common.OpenAPIV3Config {
	config := genericserver.DefaultOpenAPIV3Config(definitions, definitionNamer())
	config.Info = openAPIInfo()
	return config
}

func buildV2(input documentInput) (http.Handler, error) {
	config := genericserver.DefaultOpenAPIConfig(definitions, definitionNamer())
	config.Info = openAPIInfo()
	builtIn, err := builder.BuildOpenAPISpecFromRoutes(restfuladapter.AdaptWebServices(input.routes), config)
	if err != nil {
		return nil, err
	}
	var custom []*spec.Swagger
	for _, c := range input.crds {
		one, err := crdbuilder.BuildOpenAPIV2(c.crd, c.version, crdbuilder.Options{V2: true, IncludeSelectableFields: true})
		if err != nil {
			return nil, err
		}
		custom = append(custom, one)
	}
	all, err := crdbuilder.MergeSpecs(builtIn, custom...)
	if err != nil {
		return nil, err
	}
	all.Definitions = handler.PruneDefaults(all.Definitions)
	paths := mux.NewPathRecorderMux("openapi")
	handler.NewOpenAPIService(all).RegisterOpenAPIVersionedService("/openapi/v2", paths)
	return paths, nil
}

func buildV3(path string, input documentInput) (http.Handler, error) {
	if input.routes != nil {
		container := restful.NewContainer().Add(input.routes[0])
		service := routes.OpenAPI{V3Config: openAPIV3Config()}.InstallV3(container, mux.NewPathRecorderMux("openapi"))
		return http.HandlerFunc(service.HandleGroupVersion), nil
	}
	var custom []*spec3.OpenAPI
	for _, c := range input.crds {
		one, err := crdbuilder.BuildOpenAPIV3(c.crd, c.version, crdbuilder.Options{IncludeSelectableFields: true})
		if err != nil {
			return nil, err
		}
		custom = append(custom, one)
	}
	all, err := crdbuilder.MergeSpecsV3(custom...)
	if err != nil {
		return nil, err
	}
	service := handler3.NewOpenAPIService()
	service.UpdateGroupVersion(path, all)
	return http.HandlerFunc(service.HandleGroupVersion), nil
}
