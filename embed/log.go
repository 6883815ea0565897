package embed

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/flotilla-sh/flotilla/server"
)

// SetLibraryLogger sets the process-wide loggers of klog and controller-runtime,
// which Start leaves alone. Kubernetes writes a few lines there that cannot be
// tied to one hub, and by default they go to standard error. With this they go
// to log, at V(2) unless they are errors; the zero Logger discards them.
//
// Call it first thing in main or TestMain, unless the program sets those loggers itself.
func SetLibraryLogger(log logr.Logger) {
	server.RouteLibraryLogs(log)
	ctrllog.SetLogger(klog.Background())
}

// routine are the starts of what controller-runtime says at every start and stop.
var routine = []string{
	"Starting EventSource", "Starting Controller", "Starting workers",
	"Shutdown signal received", "All workers finished", "Stopping and waiting", "Wait completed",
}

// calmSink keeps a healthy start and stop quiet, by logging at V(2) the
// controllers' routine lines and the errors of work that stopping cut short.
type calmSink struct {
	log      logr.Logger
	stopping <-chan struct{}
}

func (calmSink) Init(logr.RuntimeInfo) {}

func (s calmSink) Enabled(level int) bool { return s.log.V(level).Enabled() }

func (s calmSink) Info(level int, message string, values ...any) {
	if slices.ContainsFunc(routine, func(start string) bool { return strings.HasPrefix(message, start) }) {
		level += 2
	}
	s.log.V(level).Info(message, values...)
}

func (s calmSink) Error(err error, message string, values ...any) {
	if s.cutShort(err) {
		s.log.V(2).Info(message, append(slices.Clip(values), "err", err)...)
		return
	}
	s.log.Error(err, message, values...)
}

func (s calmSink) cutShort(err error) bool {
	select {
	case <-s.stopping:
		// A cache that was still filling reports a timeout, whatever ended its wait.
		return errors.Is(err, context.Canceled) || err != nil && strings.Contains(err.Error(), "to sync")
	default:
		return false
	}
}

func (s calmSink) WithValues(values ...any) logr.LogSink {
	return calmSink{s.log.WithValues(values...), s.stopping}
}

func (s calmSink) WithName(name string) logr.LogSink {
	return calmSink{s.log.WithName(name), s.stopping}
}
