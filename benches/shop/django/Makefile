# The variants run in the Python library's environment, and its linters cover them.

.PHONY: build lint

build lint:
	$(MAKE) -C ../../../sdk/python $@
