# The lint target of each Go module in this repository.
STATICCHECK := honnef.co/go/tools/cmd/staticcheck@v0.8.2

.PHONY: lint
lint:
	@unformatted=$$(gofmt -l .) && [ -z "$$unformatted" ] || { echo "Run gofmt on: $$unformatted" >&2; exit 1; }
	go mod tidy -diff
	go vet ./...
	go run $(STATICCHECK) ./...
