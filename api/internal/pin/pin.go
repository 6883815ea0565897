//go:build pin

// Package pin keeps two modules in go.mod. It is never built.
package pin

// k8s.io/kubernetes requires these modules at v0.0.0, which does not exist.
// Nothing of ours uses them, so without these imports "go mod tidy" would drop
// the real versions from go.mod, and "go list -m all" would fail.
import (
	_ "k8s.io/cri-streaming/pkg/streaming"
	_ "k8s.io/sample-apiserver/pkg/apis/wardle"
)
