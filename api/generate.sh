#!/bin/sh
# Rebuilds the generated code. With "types", only deep copies and CRDs.
set -eu
cd "$(dirname "$0")/.."

api=github.com/flotilla-sh/flotilla/api
groups="core fleet networking scheduling infrastructure"
packages= paths= inputs=
for group in $groups; do
	packages="$packages $api/$group/v1alpha1"
	paths="$paths paths=./api/$group/v1alpha1"
	inputs="$inputs --input $group/v1alpha1"
done

raw=$(mktemp -d)
trap 'rm -rf "$raw"' EXIT
go tool controller-gen object crd $paths output:crd:dir="$raw"
rm -f api/crds/*.yaml
go run ./api/crds/internal/trim "$raw" api/crds api/*/v1alpha1/*.go

[ "${1:-}" = types ] && exit

rm -rf api/client
go tool client-gen --go-header-file /dev/null --input-base $api $inputs \
	--clientset-name versioned --output-dir api/client/clientset --output-pkg $api/client/clientset
go tool lister-gen --go-header-file /dev/null \
	--output-dir api/client/listers --output-pkg $api/client/listers $packages
go tool informer-gen --go-header-file /dev/null \
	--versioned-clientset-package $api/client/clientset/versioned --listers-package $api/client/listers \
	--output-dir api/client/informers --output-pkg $api/client/informers $packages
