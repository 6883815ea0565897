// Package e2e tests flotilla as users meet it, on fleets inside the test's process.
package e2e

import (
	"testing"

	"github.com/flotilla-sh/flotilla/test/fleet"
)

func TestMain(m *testing.M) { fleet.Main(m) }
