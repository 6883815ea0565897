package main

import (
	"github.com/spf13/cobra"

	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/view"
)

func viewCommands() []*cobra.Command {
	return []*cobra.Command{statusCommand(), explainCommand(), dashboardCommand()}
}

// view returns the hub as people see it.
func (f *clientFlags) view() (*view.Hub, error) {
	c, err := f.client()
	if err != nil {
		return nil, err
	}
	config, err := f.restConfig()
	if err != nil {
		return nil, err
	}
	return view.NewHub(c, config)
}

// onlyNamespace is -n, for the commands that show every namespace without it.
func (f *clientFlags) onlyNamespace() string { return f.overrides.Context.Namespace }
