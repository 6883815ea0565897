# One build configuration for everything: each further one recompiles all of Kubernetes.
export CGO_ENABLED := 0

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
LDFLAGS := -s -w -X main.version=$(VERSION)
TEST    := go test -vet=off -count=1

.PHONY: build demo test interop lint generate generate-types

build:
	go build -ldflags '$(LDFLAGS)' -o bin/flotilla ./cmd/flotilla

demo: build
	bin/flotilla demo

test interop: export FLOTILLA_BINARY := $(CURDIR)/bin/flotilla

test: build
	$(TEST) -timeout 30m $(TESTFLAGS) $$(go list ./... | grep -v -e /test/interop -e /test/bench)

interop: build
	$(TEST) -timeout 30m $(TESTFLAGS) ./test/interop/...

lint:
	go vet ./...
	golangci-lint run

generate:
	api/generate.sh

# Deep copies and CRDs only: enough unless a kind comes or goes.
generate-types:
	api/generate.sh types
