// Package demo holds the application that "flotilla demo" runs.
package demo

import _ "embed" // for the manifests

// Manifests is shop.yaml.
//
//go:embed shop.yaml
var Manifests string
