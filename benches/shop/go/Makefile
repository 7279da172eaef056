.PHONY: build
build:
	@$(NEED) go
	go build -o build/shop .

include ../../../sdk/go/lint.mk
