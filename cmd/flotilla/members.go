package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/member/join"
)

func memberCommands() []*cobra.Command {
	return []*cobra.Command{joinCommand(), agentCommand(), unjoinCommand()}
}

// oneMember is the argument check of a command that takes a member's name.
func oneMember(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("%s takes one member's name\nSee \"%s --help\".", cmd.Name(), cmd.CommandPath())
	}
	return nil
}

// parseLabels takes the values of --label.
func parseLabels(pairs []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("--label %q has no value\nWrite it as key=value.", pair)
		}
		labels[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return labels, member.ValidateLabels(labels)
}

func (f *clientFlags) joiningHub() (join.Client, error) {
	config, err := f.restConfig()
	if err != nil {
		return join.Client{}, err
	}
	c, err := f.client()
	return join.Client{WithWatch: c, Address: config.Host}, err
}
