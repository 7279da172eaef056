build: install-starter
	$(MVN) -f $(SHOP) install -Dmaven.test.skip
	$(MVN) compile $(CLASSPATH_FILE)

# javac's own warnings are errors too.
lint: build checkstyle
	@$(ROOT)/scripts/need.sh shellcheck
	shellcheck run

include ../../../sdk/java/maven.mk
