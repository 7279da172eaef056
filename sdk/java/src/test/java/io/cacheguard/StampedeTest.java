package io.cacheguard;

import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import javax.sql.DataSource;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class StampedeTest extends ApplicationTest {
  @Test
  void fiveHundredReadersInThreeJvmsCauseOneQuery(@TempDir Path dir) throws Exception {
    Path output = dir.resolve("output");
    List<Process> jvms = new ArrayList<>();
    try (Connection gate = app.getBean(DataSource.class).getConnection()) {
      gate.createStatement().execute("SELECT pg_advisory_lock(1)");
      for (String readers : List.of("167", "167", "166")) {
        jvms.add(new ProcessBuilder(Path.of(System.getProperty("java.home"), "bin", "java").toString(),
            "-XX:TieredStopAtLevel=1", "-cp", System.getProperty("java.class.path"), StockApplication.class.getName(),
            readers).redirectErrorStream(true)
            .redirectOutput(ProcessBuilder.Redirect.appendTo(output.toFile())).start());
      }
      awaitLines(output, "ready", 3);
      for (Process jvm : jvms) {
        jvm.getOutputStream().close();
      }
      awaitLines(output, "reading", 500);
      // The load ends only once the other JVMs wait for it in Redis.
      await().atMost(Duration.ofMinutes(1)).until(() -> Integer.parseInt(
          redis.getRequiredConnectionFactory().getConnection().serverCommands().info("clients")
              .getProperty("blocked_clients")) >= 2);
      gate.createStatement().execute("SELECT pg_advisory_unlock(1)");
      awaitLines(output, "price 10", 500);
      assertQueries(1);
    } finally {
      jvms.forEach(Process::destroyForcibly);
    }
  }

  private static void awaitLines(Path output, String line, int count) {
    await().atMost(Duration.ofMinutes(3))
        .untilAsserted(() -> assertThat(Files.readAllLines(output)).filteredOn(line::equals).hasSize(count));
  }
}
