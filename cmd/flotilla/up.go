package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/hubclient"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/view"
	"github.com/flotilla-sh/flotilla/controllers/member/enroll"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/embed"
)

func upCommand() *cobra.Command {
	var options embed.Options
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run a hub until interrupted",
		Long: `Run a hub until SIGINT or SIGTERM: API server, storage, scheduler and every controller.

It writes admin.kubeconfig and join.kubeconfig in the data directory, and never
touches ~/.kube/config. A restart keeps everything.`,
		Example: `  flotilla up --sandbox 3                                # three simulated members
  flotilla up --listen :7443 --advertise hub.example.com # for members elsewhere`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Listen, "listen", "127.0.0.1:7443", "the API server's `address`; port 0 picks a free one")
	flags.StringVar(&options.Advertise, "advertise", "", "the `address` at which members reach the hub (default from --listen)")
	flags.StringSliceVar(&options.TLSSANs, "tls-san", nil, "more `names` and addresses for the serving certificate")
	flags.IntVar(&options.Sandboxes, "sandbox", 0, "make sure of `N` simulated members, member-1 to member-N")
	flags.StringVar(&options.Datastore, "datastore", "", "the `URL` of a PostgreSQL database or etcd cluster (default $FLOTILLA_DATASTORE, else SQLite in the data directory)")
	flags.DurationVar(&options.UnreadyAfter, "unready-after", 15*time.Second, "how long a member may be silent before it is not Ready")
	flags.DurationVar(&options.FailoverAfter, "failover-after", 30*time.Second, "the further wait before work and traffic leave such a member")
	flags.DurationVar(&options.HandoverTimeout, "handover-timeout", 0, "the longest that a move keeps old replicas while new ones are not ready; 0 never waits (default no limit)")
	flags.StringVar(&options.Gateway, "gateway", "", "serve MultiClusterIngresses over HTTP on this `address`")
	flags.StringVar(&options.GatewayTLS, "gateway-tls", "", "serve MultiClusterIngresses over HTTPS on this `address`")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if options.UnreadyAfter <= 0 || options.FailoverAfter < 0 || options.HandoverTimeout < 0 {
			return errors.New("a wait is out of range\nGive --unready-after more than 0, and --failover-after and --handover-timeout 0 or more.")
		}
		// In Options, zero asks for the default and less than zero for no wait.
		options.FailoverAfter = cmp.Or(options.FailoverAfter, -1)
		if flags.Changed("handover-timeout") {
			options.HandoverTimeout = cmp.Or(options.HandoverTimeout, -1)
		}
		options.Datastore = cmp.Or(options.Datastore, os.Getenv("FLOTILLA_DATASTORE"))
		options.Logger = logr.FromContextOrDiscard(cmd.Context())
		if options.DataDir, err = dataDir(cmd); err != nil {
			return err
		}

		paceCollections()
		hub, err := embed.Start(cmd.Context(), options)
		if errors.Is(err, context.Canceled) || err != nil && errors.Is(err, context.Cause(cmd.Context())) {
			return nil
		} else if err != nil {
			return err
		}
		fmt.Fprint(cmd.OutOrStdout(), welcome(hub, options.Sandboxes, cmd.Flags().Changed("data-dir")), pauseNotice(cmd.Context(), hub))
		go returnIdleMemory(cmd.Context())
		select {
		case <-cmd.Context().Done():
		case <-hub.Done():
		}
		closeErr := hub.Close()
		return errors.Join(hub.Err(), closeErr)
	}
	return cmd
}

// welcome says that the hub is ready, and gives commands that work as pasted.
func welcome(hub *embed.Hub, sandboxes int, customDir bool) string {
	var text strings.Builder
	fmt.Fprintf(&text, "flotilla is ready at %s\n\nIn another terminal:\n", hub.RESTConfig().Host)
	text.WriteString(shellExports(hub, customDir))
	text.WriteString("  flotilla status\n  kubectl get federatedclusters\n")
	if sandboxes > 0 {
		text.WriteString("  kubectl --context member-1 get nodes\n")
	}
	text.WriteString("  flotilla join NAME --member-kubeconfig FILE\n")

	if address, err := url.Parse(hub.Address()); err == nil && enroll.IsLoopback(hub.Address()) {
		fmt.Fprintf(&text, "\njoin.kubeconfig names %s, which works only on this machine.\nFor agents elsewhere, use --listen and --advertise.\n", address.Host)
	}
	return text.String()
}

// pauseNotice names the members that the hub does not write to. It is empty if there are none.
func pauseNotice(ctx context.Context, hub *embed.Hub) string {
	c, err := hubclient.New(hub.RESTConfig())
	var paused []*corev1alpha1.FederatedCluster
	if err == nil {
		paused, err = pausedMembers(ctx, c)
	}
	if err != nil && ctx.Err() == nil {
		logr.FromContextOrDiscard(ctx).Error(err, "Cannot tell which members are paused")
	}
	if len(paused) == 0 {
		return ""
	}
	var names []string
	cause := ""
	for _, member := range paused {
		if names = append(names, member.Name); member.Spec.Pause.Reason == corev1alpha1.PauseRestored {
			cause = "This hub was restored from a backup. "
		}
	}
	return fmt.Sprintf("\n%sThese members are paused, and get no writes: %s.\n%s", cause, message.List(names, ", ", 10), resumeAdvice(""))
}

// shellExports point a shell at the hub. customDir says that its data is not in the default directory.
func shellExports(hub *embed.Hub, customDir bool) string {
	text := fmt.Sprintf("  export KUBECONFIG=%s\n", view.ShellWords(hub.Kubeconfig()))
	if customDir {
		text += fmt.Sprintf("  export FLOTILLA_DATA_DIR=%s\n", view.ShellWords(filepath.Dir(hub.Kubeconfig())))
	}
	return text
}
