// Command flotilla runs the hub of a fleet of Kubernetes clusters, and is its
// client. This package holds the flags and the wording of each command.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// failureStatus is the annotation of a command that fails with status 2, not 1.
const failureStatus = "failure-status"

// exitStatus is an error that ends the program with that status and no message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// After the first signal, a second one ends the program at once.
	context.AfterFunc(ctx, stop)
	os.Exit(reportError(rootCommand().ExecuteContextC(ctx)))
}

func reportError(cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "flotilla:", err)
	if cmd.Annotations[failureStatus] == "2" {
		return 2
	}
	return 1
}
