.PHONY: build test
build:
	@../../scripts/need.sh go
	go build -race -o build/conformance ./conformance

# Needs CACHEGUARD_MODULE, the module's absolute path. REDIS_SERVER names another server.
test:
	go test -race -count=1 .

include lint.mk
