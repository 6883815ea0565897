package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"

	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/demo"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/hubclient"
	"github.com/flotilla-sh/flotilla/embed"
)

func demoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run an application on a throwaway fleet, start to end",
		Long: `Start a hub with three sandboxes, spread an application over them, scale it,
call it through the gateway, take a member away and back, and ship a bad image
that stops at the canary. Every figure is read from the members themselves.
It needs no network and leaves nothing behind.`,
		Args: cobra.NoArgs,
	}
	keep := cmd.Flags().Bool("keep", false, "leave the fleet running at the end, until interrupted")
	timeout := cmd.Flags().Duration("timeout", 2*time.Minute, "how long the fleet may take to settle after each step")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, out := cmd.Context(), cmd.OutOrStdout()
		if cmd.Flags().Changed("data-dir") {
			fmt.Fprintln(cmd.ErrOrStderr(), "The demo's fleet is a throwaway, so --data-dir is left untouched.")
		}
		began := time.Now()
		fmt.Fprintln(out, "Starting a hub and three sandbox clusters: real control planes, simulated nodes.")
		hub, err := embed.Start(ctx, embed.Options{
			Sandboxes: 3, Gateway: "127.0.0.1:0",
			// Far shorter than the defaults, so that nobody has to wait for the failover.
			UnreadyAfter: 3 * time.Second, FailoverAfter: time.Second,
			// The demo causes an outage on purpose, so the hub's log of it shows only with -v 1.
			Logger: logr.FromContextOrDiscard(ctx).V(1),
		})
		if err == nil {
			fmt.Fprintf(out, "Ready in %.1fs.\n", time.Since(began).Seconds())
			if err = demo.Run(ctx, hub, out, *timeout); err != nil {
				err = errors.Join(err, hub.Close())
			}
		}
		switch {
		case err != nil && ctx.Err() != nil:
			return errors.New("the demo was interrupted")
		case err != nil:
			return err
		}

		fmt.Fprintf(out, "\nDone in %.1fs.", time.Since(began).Seconds())
		if !*keep {
			fmt.Fprintln(out, ` To look around, run "flotilla demo --keep"; for a fleet that lasts, "flotilla up --sandbox 3".`)
			return hub.Close()
		}
		return errors.Join(keepDemo(ctx, hub, out), hub.Close())
	}
	return cmd
}

// keepDemo serves the dashboard until ctx ends.
func keepDemo(ctx context.Context, hub *embed.Hub, out io.Writer) error {
	c, err := hubclient.New(hub.RESTConfig())
	if err != nil {
		return err
	}
	page, err := openDashboard(ctx, c, "", 0)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, " The fleet runs until you press Ctrl-C.\n\nIn a browser:\n  %s\n\nIn another terminal:\n%s", page.URL(), shellExports(hub, true))
	fmt.Fprint(out, "  flotilla status\n  flotilla explain deployment/web -n shop\n  flotilla rollout status deployment/web -n shop\n  kubectl --context member-1 -n shop get pods\n")
	return page.Serve(ctx)
}
