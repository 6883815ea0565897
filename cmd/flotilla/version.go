package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by the linker. Without it, the module's version is used.
var version string

type versions struct {
	Version    string `json:"version"`
	Kubernetes string `json:"kubernetes"`
	Go         string `json:"go"`
	Platform   string `json:"platform"`
}

func builtVersions() versions {
	v := versions{Version: version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		v.Version = cmp.Or(v.Version, info.Main.Version)
		for _, module := range info.Deps {
			if module.Path == "k8s.io/kubernetes" {
				v.Kubernetes = module.Version
			}
		}
	}
	return v
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print this program's version", Args: cobra.NoArgs}
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		v := builtVersions()
		return output.print(cmd.OutOrStdout(), v, fmt.Sprintf("flotilla %s (Kubernetes %s, %s, %s)\n", v.Version, v.Kubernetes, v.Go, v.Platform))
	}
	return cmd
}
