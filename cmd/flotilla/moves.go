package main

import "github.com/spf13/cobra"

func moveCommands() []*cobra.Command {
	return []*cobra.Command{enableCommand(), drainCommand(), uncordonCommand(), rebalanceCommand()}
}
