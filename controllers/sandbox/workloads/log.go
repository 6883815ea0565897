package workloads

import "github.com/go-logr/logr"

// debugLevel is where Kubernetes' controllers log, errors included: those are
// about what users put in the sandbox, are retried, and show there as events.
const debugLevel = 2

type debugSink struct{ log logr.Logger }

func asDebug(log logr.Logger) logr.Logger { return logr.New(debugSink{log.V(debugLevel)}) }

func (debugSink) Init(logr.RuntimeInfo) {}

func (s debugSink) Enabled(level int) bool { return s.log.V(level).Enabled() }

func (s debugSink) Info(level int, message string, values ...any) {
	s.log.V(level).Info(message, values...)
}

func (s debugSink) Error(err error, message string, values ...any) {
	s.log.Info(message, append([]any{"err", err}, values...)...)
}

func (s debugSink) WithValues(values ...any) logr.LogSink {
	return debugSink{s.log.WithValues(values...)}
}

func (s debugSink) WithName(name string) logr.LogSink { return debugSink{s.log.WithName(name)} }
