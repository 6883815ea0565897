package queue

type (
	terminalError struct{ error }
	reportedError struct{ error }
	panicError    struct{ error }
)

func (e terminalError) Unwrap() error { return e.error }
func (e reportedError) Unwrap() error { return e.error }

// Terminal marks an error that no retry can mend. The key waits until it is added again. It is nil for nil.
func Terminal(err error) error {
	if err == nil {
		return nil
	}
	return terminalError{err}
}

// Reported marks an error that the handler has shown on its object, which logs it.
// The queue counts and retries it without a second log line. It is nil for nil.
func Reported(err error) error {
	if err == nil {
		return nil
	}
	return reportedError{err}
}
