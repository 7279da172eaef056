# What the starter, the Spring shop and its benchmark share.
STARTER := $(abspath $(dir $(lastword $(MAKEFILE_LIST))))
ROOT := $(abspath $(STARTER)/../..)
SHOP := $(ROOT)/examples/shop/spring
MVN := mvn --batch-mode --quiet
CLASSPATH_FILE := dependency:build-classpath -Dmdep.outputFile=target/classpath
export MAVEN_OPTS ?= -XX:TieredStopAtLevel=1

.PHONY: build lint test tools install-starter checkstyle

tools:
	@$(ROOT)/scripts/need.sh java

install-starter: tools
	$(MVN) -f $(STARTER) install -Dmaven.test.skip

# Covers all three.
checkstyle: tools
	$(MVN) -f $(STARTER) checkstyle:check
