package logfilter

import (
	"runtime"
	"strings"
	"sync"

	"github.com/sirupsen/logrus"
)

// SilenceKine drops what kine writes to logrus's process-wide logger, which
// includes whole objects, Secrets too, when a write fails. Its errors reach us
// as results. A program that embeds a hub keeps its own use of that logger.
var SilenceKine = sync.OnceFunc(func() {
	logrus.SetFormatter(withoutKine{logrus.StandardLogger().Formatter})
})

type withoutKine struct{ logrus.Formatter }

func (f withoutKine) Format(entry *logrus.Entry) ([]byte, error) {
	var callers [16]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if strings.HasPrefix(frame.Function, "github.com/k3s-io/kine/") {
			return nil, nil
		}
	}
	return f.Formatter.Format(entry)
}
