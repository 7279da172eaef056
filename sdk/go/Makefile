.PHONY: build test
build:
	@$(NEED) go compiler
	go build -race -o build/conformance ./conformance

# Needs CACHEGUARD_MODULE, the module's absolute path. REDIS_SERVER names another server.
test:
	@$(NEED) go compiler redis-server
	go test -race -count=1 .

include lint.mk
