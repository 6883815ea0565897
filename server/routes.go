package server

import (
	"github.com/emicklei/go-restful/v3"
)

type routeKey struct{ method, path, operation string }

// routeDescriptions holds each built-in route without its handler. Only a plane
// that is being assembled touches it.
var routeDescriptions = map[routeKey]restful.Route{}

// shareRoutes makes all planes use one copy of each route's compiled path and
// documentation, which are a fifth of an empty plane's memory.
func shareRoutes(container *restful.Container) {
	for _, service := range container.RegisteredWebServices() {
		routes := service.Routes()
		for i, own := range routes {
			key := routeKey{own.Method, own.Path, own.Operation}
			shared, known := routeDescriptions[key]
			if !known {
				shared = own
				shared.Function, shared.Filters, shared.If = nil, nil, nil
				routeDescriptions[key] = shared
			}
			shared.Function, shared.Filters, shared.If = own.Function, own.Filters, own.If
			routes[i] = shared
		}
	}
}
