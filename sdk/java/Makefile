build: tools
	$(MVN) test-compile $(CLASSPATH_FILE)

# javac's own warnings are errors too.
lint: build checkstyle
	@$(ROOT)/scripts/need.sh shellcheck
	shellcheck conformance/run scripts/*.sh

test: tools
	@$(ROOT)/scripts/need.sh redis-server postgresql
	scripts/with-servers.sh $(MVN) test
	scripts/with-servers.sh scripts/test-page.sh
	scripts/with-servers.sh $(MVN) -f $(SHOP) test

include maven.mk
