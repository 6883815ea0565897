// Package seed gives property and model tests their random seeds.
//
// The seed is 1, so that a test that fails does so every time. $FLOTILLA_SEED
// chooses another: a positive number, or "random" for a new seed in each test.
package seed

import (
	"cmp"
	"flag"
	"math"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const variable = "FLOTILLA_SEED"

// For returns a test's seed, and logs the command that runs the test with it again.
func For(t testing.TB) uint64 {
	t.Helper()
	seed := 1 + rand.Uint64N(math.MaxUint32)
	if setting := cmp.Or(os.Getenv(variable), "1"); setting != "random" {
		var err error
		seed, err = strconv.ParseUint(setting, 10, 64)
		// To rapid, a seed of 0 means a random one that it keeps to itself.
		require.True(t, err == nil && seed > 0, `$%s is %q; set it to a positive number or "random"`, variable, setting)
	}
	dir, err := os.Getwd()
	require.NoError(t, err)
	ownFlags := slices.DeleteFunc(slices.Clone(os.Args[1:]), func(arg string) bool { return strings.HasPrefix(arg, "-test.") })
	t.Logf("seed %d; to replay: CGO_ENABLED=0 %s=%d go test -C %s -run '^%s$' %s",
		seed, variable, seed, dir, regexp.QuoteMeta(t.Name()), strings.Join(ownFlags, " "))
	return seed
}

var (
	// rapid reads its seed from a process-wide flag, so properties take turns.
	rapidFlags sync.Mutex
	// A failed property suggests -rapid.seed, which must therefore win.
	seedOnCommandLine = sync.OnceValue(func() bool { return flag.Lookup("rapid.seed").Value.String() != "0" })
)

// Check is rapid.Check with the seed from For. It leaves no failure files in the source tree.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	rapidFlags.Lock()
	defer rapidFlags.Unlock()
	if !seedOnCommandLine() {
		require.NoError(t, flag.Set("rapid.seed", strconv.FormatUint(For(t), 10)))
	}
	require.NoError(t, flag.Set("rapid.nofailfile", "true"))
	rapid.Check(t, property)
}
