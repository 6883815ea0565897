// Package crds holds the definitions of every kind that a hub adds to Kubernetes.
package crds

import (
	"embed"
	"fmt"
	"io/fs"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	mcscrd "sigs.k8s.io/mcs-api/config/crd"
	"sigs.k8s.io/yaml"
)

//go:embed *.yaml
var files embed.FS

// All returns the definitions of this module's kinds, then those of
// MultiClusterServices. The caller may change them.
func All() []*apiextensionsv1.CustomResourceDefinition {
	var all []*apiextensionsv1.CustomResourceDefinition
	for _, file := range must(fs.ReadDir(files, ".")) {
		all = append(all, parse(must(files.ReadFile(file.Name()))))
	}
	return append(all, MultiClusterServices()...)
}

// MultiClusterServices returns the definitions of ServiceExport and
// ServiceImport, which members need too. Each serves v1alpha1 and v1beta1, and
// stores v1beta1. The caller may change them.
func MultiClusterServices() []*apiextensionsv1.CustomResourceDefinition {
	return []*apiextensionsv1.CustomResourceDefinition{parse(mcscrd.ServiceExportCRD), parse(mcscrd.ServiceImportCRD)}
}

func parse(text []byte) *apiextensionsv1.CustomResourceDefinition {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	return must(crd, yaml.Unmarshal(text, crd))
}

// must is for files that are compiled in, which cannot fail to load at run time.
func must[T any](value T, err error) T {
	if err != nil {
		panic(fmt.Errorf("read embedded CRD: %w", err))
	}
	return value
}
