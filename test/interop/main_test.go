// Package interop tests flotilla against outside programs found on PATH.
//
// A missing program fails the test that needs it, by name. Tests that make
// network namespaces need Linux and root.
package interop

import (
	"testing"

	"github.com/flotilla-sh/flotilla/test/fleet"
)

func TestMain(m *testing.M) { fleet.Main(m) }
