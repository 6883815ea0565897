package main

import "github.com/spf13/cobra"

func memberCommands() []*cobra.Command { return nil }
