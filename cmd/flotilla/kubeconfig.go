package main

import (
	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

func kubeconfigCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "kubeconfig",
		Short:   "Print a kubeconfig for the hub",
		Example: "  flotilla kubeconfig > hub.kubeconfig",
		Args:    cobra.NoArgs,
	}
	hub := addClientFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := hub.restConfig(); err != nil {
			return err
		}
		config, err := hub.loader().RawConfig()
		if err != nil {
			return err
		}
		if name := hub.overrides.CurrentContext; name != "" {
			config.CurrentContext = name
		}
		// The file may be kubectl's own, with credentials for unrelated clusters.
		if err := clientcmdapi.MinifyConfig(&config); err != nil {
			return err
		}
		if err := clientcmdapi.FlattenConfig(&config); err != nil {
			return err
		}
		text, err := clientcmd.Write(config)
		if err == nil {
			_, err = cmd.OutOrStdout().Write(text)
		}
		return err
	}
	return cmd
}
