package server

import (
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/component-base/compatibility"
)

// kubernetesVersion is that of k8s.io/kubernetes in go.mod, which itself knows
// its version only from linker flags.
const kubernetesVersion = "v1.37.2"

type builtVersion struct{ compatibility.EffectiveVersion }

func effectiveVersion() compatibility.EffectiveVersion {
	return builtVersion{compatibility.NewEffectiveVersionFromString(kubernetesVersion, "", "")}
}

func (v builtVersion) Info() *version.Info {
	info := v.EffectiveVersion.Info()
	info.GitVersion, info.GitCommit = kubernetesVersion, ""
	return info
}
