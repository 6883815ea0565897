package server

import (
	"context"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"
)

// libraryVerbosity is where the libraries' "Starting controller" lines go.
const libraryVerbosity = 2

// RouteLibraryLogs sends to log what Kubernetes' libraries write to their
// process-wide logger rather than to a plane's. It is for a program's main
// function, before anything else runs: a library must leave that logger alone.
func RouteLibraryLogs(log logr.Logger) {
	klog.SetLoggerWithOptions(libraryLogger(context.Background(), log), klog.ContextualLogger(true))
}

// libraryLogger lowers routine messages to debug level, and with them the
// errors that only say that work will be retried, or was cut short because life
// ended.
func libraryLogger(life context.Context, log logr.Logger) logr.Logger {
	return logr.New(librarySink{log, life})
}

type librarySink struct {
	log  logr.Logger
	life context.Context
}

func (librarySink) Init(logr.RuntimeInfo) {}

func (s librarySink) Enabled(level int) bool { return s.log.V(level + libraryVerbosity).Enabled() }

func (s librarySink) Info(level int, message string, values ...any) {
	s.log.V(level+libraryVerbosity).Info(message, values...)
}

func (s librarySink) Error(err error, message string, values ...any) {
	if s.life.Err() != nil || routine(err, message) {
		s.Info(0, message, append([]any{"err", err}, values...)...)
		return
	}
	s.log.Error(err, message, values...)
}

func (s librarySink) WithValues(values ...any) logr.LogSink {
	return librarySink{s.log.WithValues(values...), s.life}
}

func (s librarySink) WithName(name string) logr.LogSink {
	return librarySink{s.log.WithName(name), s.life}
}

// routineMessages start errors that need nobody.
var routineMessages = []string{
	// Stock controllers report each failure that they will retry this way.
	"Unhandled Error",
	// A client has gone before its answer. If it timed out, it has been told.
	"Post-timeout activity", "FinishRequest: post-timeout activity", "Timeout or abort while handling",
}

// routineCauses are matched by their text, because some libraries flatten the errors that they pass on.
var routineCauses = []string{
	errPlaneClosed.Error(), context.Canceled.Error(), "http2: stream closed", "client disconnected",
	// controller-runtime calls it a timeout when a stop ends the wait for a cache. A real one fails the controller, which says so.
	"Informer to sync",
}

func routine(err error, message string) bool {
	cause := message
	if err != nil {
		cause = err.Error()
	}
	return apierrors.IsConflict(err) ||
		slices.ContainsFunc(routineCauses, func(part string) bool { return strings.Contains(cause, part) }) ||
		slices.ContainsFunc(routineMessages, func(start string) bool { return strings.HasPrefix(message, start) })
}
