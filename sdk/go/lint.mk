# Shared by the Go modules of this repository.
NEED := $(dir $(lastword $(MAKEFILE_LIST)))../../scripts/need.sh
STATICCHECK := honnef.co/go/tools/cmd/staticcheck@v0.8.2

.PHONY: lint
lint:
	@$(NEED) go
	@unformatted=$$(gofmt -l .) && [ -z "$$unformatted" ] || { echo "Run gofmt on: $$unformatted" >&2; exit 1; }
	go mod tidy -diff
	go vet ./...
	go run $(STATICCHECK) ./...
