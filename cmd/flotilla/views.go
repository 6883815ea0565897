package main

import "github.com/spf13/cobra"

func viewCommands() []*cobra.Command { return nil }
