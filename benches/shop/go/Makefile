.PHONY: build
build:
	@../../../scripts/need.sh go
	go build -o build/shop .

include ../../../sdk/go/lint.mk
