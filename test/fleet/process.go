package fleet

import (
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"

	"github.com/flotilla-sh/flotilla/embed"
)

// Main is the TestMain of a package that uses Shared or Binary.
func Main(m *testing.M) {
	logger()
	status := m.Run()
	if shared != nil {
		if err := shared.Hub.Close(); err != nil {
			fmt.Fprintln(os.Stderr, "close the shared fleet:", err)
			status = 1
		}
	}
	_ = os.RemoveAll(buildDir)
	os.Exit(status)
}

// logger prints errors, and with $FLOTILLA_TEST_LOG set, everything up to that level.
var logger = sync.OnceValue(func() logr.Logger {
	level := slog.LevelError
	if verbosity, err := strconv.Atoi(os.Getenv("FLOTILLA_TEST_LOG")); err == nil {
		level = -slog.Level(verbosity)
	}
	log := logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	embed.SetLibraryLogger(log)
	return log
})

var buildDir string

var build = sync.OnceValues(func() (path string, err error) {
	if path = os.Getenv("FLOTILLA_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	if buildDir, err = os.MkdirTemp("", "flotilla-build-"); err != nil {
		return "", err
	}
	path = filepath.Join(buildDir, "flotilla")
	output, err := exec.Command("go", "build", "-ldflags", "-s -w", "-o", path, "github.com/flotilla-sh/flotilla/cmd/flotilla").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("build flotilla: %w\n%s", err, output)
	}
	return path, nil
})

// Binary returns the path of the flotilla program: $FLOTILLA_BINARY, or else a
// build made once for the test process.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	require.NoError(t, err)
	return path
}
