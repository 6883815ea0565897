// Package demo holds the application that "flotilla demo" runs.
package demo

import _ "embed" // for the manifests

// Manifests is shop.yaml.
//
//go:embed shop.yaml
var Manifests string

// Stages is stages.yaml, a merge patch for the policy.
//
//go:embed stages.yaml
var Stages []byte
