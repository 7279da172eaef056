#!/usr/bin/env bash
# Follows README.md as a user would, in a new project outside the checkout, and runs src/page on the result.
set -euo pipefail
starter=$(cd "$(dirname "$0")/.." && pwd)
project=$(mktemp -d)
trap 'rm -rf "$project"' EXIT
cd "$project"

snippets() { sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/{/^\`\`\`/!p}" "$starter/README.md"; }

ln -s "$starter/../.." cacheguard
snippets sh | bash -e >install.log 2>&1 || { cat install.log; exit 1; }
rm cacheguard

mkdir -p src/main/{java/page,resources}
snippets yaml >src/main/resources/application.yml
snippets xml | sed '/the snippets go here/r /dev/stdin' "$starter/src/page/pom.xml" >pom.xml
{ cat "$starter/src/page/Page.java.in"; snippets java; } >src/main/java/page/Page.java
mvn --batch-mode --quiet compile dependency:build-classpath -Dmdep.outputFile=classpath
java -XX:TieredStopAtLevel=1 -cp "target/classes:$(<classpath)" page.Page --logging.level.root=warn \
    --spring.main.banner-mode=off --spring.data.redis.host=127.0.0.1 --spring.data.redis.port="$TEST_REDIS_PORT" \
    --spring.datasource.url="jdbc:postgresql://127.0.0.1:$TEST_POSTGRES_PORT/postgres?user=postgres"
