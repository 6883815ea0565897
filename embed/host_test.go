package embed_test

import (
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"

	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

const hostProgram = "FLOTILLA_TEST_HOST_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(hostProgram) != "" {
		runHostProgram()
		return
	}
	embed.SetLibraryLogger(logr.Discard())
	os.Exit(m.Run())
}

// runHostProgram stands for a program with a logger and flags of its own.
func runHostProgram() {
	flag.String("kubeconfig", "", "the commonest flag of programs that use client-go")
	klog.SetLogger(funcr.New(func(_, line string) {
		if strings.Contains(line, "still mine") {
			fmt.Println("the host's logger works")
		}
	}, funcr.Options{}))

	hub, err := embed.Start(context.Background(), embed.Options{Sandboxes: 1})
	check(err)
	check(hub.Close())

	klog.Info("still mine")
	flag.VisitAll(func(f *flag.Flag) {
		if !strings.HasPrefix(f.Name, "test.") {
			fmt.Println("flag", f.Name)
		}
	})
}

func TestAHubLeavesItsHostProgramAlone(t *testing.T) {
	temporary := t.TempDir()
	program := exec.CommandContext(t.Context(), os.Args[0])
	program.Env = append(os.Environ(), hostProgram+"=1", "TMPDIR="+temporary)
	output, err := program.CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Equal(t, "the host's logger works\nflag kubeconfig\n", string(output))
	assertEmpty(t, temporary)
}

func assertEmpty(t *testing.T, dir string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, entries)
}

// footprint is what a process holds.
type footprint struct {
	goroutines, files int
	heap              uint64
}

func measure() footprint {
	// The second pass frees what finalizers and pools held during the first.
	runtime.GC()
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	files, err := os.ReadDir("/dev/fd")
	check(err)
	return footprint{runtime.NumGoroutine(), len(files), memory.HeapAlloc}
}

// awaitLevel allows for less than one goroutine or file, and for 512 KiB, for each of the hubs since before.
func awaitLevel(t *testing.T, before footprint, hubs int) {
	t.Helper()
	var now footprint
	level := assert.EventuallyWithT(t, func(c *assert.CollectT) {
		now = measure()
		assert.Less(c, now.goroutines, before.goroutines+hubs, "goroutines")
		assert.Less(c, now.files, before.files+hubs, "open files")
		assert.Less(c, now.heap, before.heap+uint64(hubs)<<19, "live heap")
	}, fleet.Patience, 250*time.Millisecond)
	if !level {
		require.NoError(t, pprof.Lookup("goroutine").WriteTo(t.Output(), 1))
		return
	}
	t.Logf("before %+v, after %d hubs %+v", before, hubs, now)
}

func TestTwentyHubsInTurnLeaveTheProcessLevel(t *testing.T) {
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	const cycles, warmUp = 20, 3
	var before footprint
	for i := range cycles {
		if i == warmUp {
			before = measure()
		}
		hub, err := embed.Start(t.Context(), embed.Options{Sandboxes: 1})
		require.NoError(t, err)
		require.NoError(t, hub.Close())
	}
	awaitLevel(t, before, cycles-warmUp)
	assertEmpty(t, temporary)
}

func TestACancelledStartLeavesNothing(t *testing.T) {
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	began := time.Now()
	hub, err := embed.Start(t.Context(), embed.Options{Sandboxes: 1})
	require.NoError(t, err)
	whole := time.Since(began)
	address := strings.TrimPrefix(hub.Address(), "https://")
	require.NoError(t, hub.Close())
	before := measure()

	const moments = 10
	cancelled := 0
	for i := range moments {
		ctx, cancel := context.WithTimeout(t.Context(), whole*time.Duration(i)/moments)
		hub, err := embed.Start(ctx, embed.Options{Sandboxes: 1, Listen: address})
		cancel()
		if err == nil {
			require.NoError(t, hub.Close())
			continue
		}
		cancelled++
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assertEmpty(t, temporary)
		listener, err := net.Listen("tcp", address)
		require.NoError(t, err, "the port is still held")
		require.NoError(t, listener.Close())
	}
	assert.NotZero(t, cancelled)
	awaitLevel(t, before, moments)
}
