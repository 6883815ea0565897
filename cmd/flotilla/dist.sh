#!/bin/sh
# Writes dist/: an archive of the static program for each platform, and checksums.
# Usage: [PLATFORMS="linux/amd64 ..."] dist.sh VERSION
set -eu
cd "$(dirname "$0")/../.."
version=${1:?give the version to build, such as v1.0.0}

rm -rf dist
for platform in ${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
	os=${platform%/*} arch=${platform#*/}
	name=flotilla-$version-$os-$arch
	mkdir -p "dist/$name"
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -ldflags "-s -w -X main.version=$version" -o "dist/$name/flotilla" ./cmd/flotilla
	cp -R LICENSE README.md docs examples "dist/$name/"
	tar -C dist -czf "dist/$name.tar.gz" "$name"
	rm -r "dist/$name"
done
cd dist
sha256sum -- *.tar.gz > SHA256SUMS
