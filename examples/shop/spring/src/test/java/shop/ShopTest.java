package shop;

import static org.assertj.core.api.Assertions.assertThat;
import static org.mockito.ArgumentMatchers.any;
import static org.mockito.Mockito.verify;

import com.fasterxml.jackson.databind.JsonNode;
import io.cacheguard.Cacheguard;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.boot.test.web.client.TestRestTemplate;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.test.context.bean.override.mockito.MockitoSpyBean;

/** Each route, over HTTP. It empties its servers, so it takes only those that {@code make test} starts. */
@SpringBootTest(webEnvironment = SpringBootTest.WebEnvironment.RANDOM_PORT, properties = {
    "spring.data.redis.url=redis://127.0.0.1:${TEST_REDIS_PORT}",
    "DATABASE_URL=postgres://postgres@127.0.0.1:${TEST_POSTGRES_PORT}/postgres",
    "cacheguard.timeout=30s", "logging.level.root=warn", "spring.main.banner-mode=off"})
class ShopTest {
  @Autowired TestRestTemplate http;
  @Autowired JdbcClient db;
  @Autowired RedisConnectionFactory redis;
  @Autowired Cacheguard cacheguard;
  @MockitoSpyBean ProductTable table;

  /** Products 1 to 25 are in category 1, and 26 to 30 in category 2. */
  @BeforeEach
  void reset() throws IOException {
    db.sql("DROP TABLE IF EXISTS product;" + Files.readString(Path.of("../schema.sql"))).update();
    db.sql("INSERT INTO product SELECT n, 'p' || n, 'P' || n, 1 + n / 26, 100 FROM generate_series(1, 30) n").update();
    try (var connection = redis.getConnection()) {
      connection.serverCommands().flushAll();
    }
  }

  private JsonNode get(String path) {
    return http.getForObject(path, JsonNode.class);
  }

  private int status(String path) {
    return http.getForEntity(path, String.class).getStatusCode().value();
  }

  private int edit(long id, Map<String, Object> fields) {
    return http.postForEntity("/products/" + id, fields, String.class).getStatusCode().value();
  }

  private List<String> ids(String path) {
    return get(path).findValuesAsText("id");
  }

  @Test
  void aProductIsQueriedOnceById() {
    for (int round = 0; round < 2; round++) {
      assertThat(get("/products/7"))
          .hasToString("{\"id\":7,\"slug\":\"p7\",\"name\":\"P7\",\"category_id\":1,\"price\":100}");
      assertThat(status("/products/99")).isEqualTo(404);
    }
    verify(table).byId(7);
    verify(table).byId(99);
  }

  @Test
  void aProductIsQueriedOnceBySlug() {
    assertThat(ids("/products/slug/p7")).containsExactly("7").isEqualTo(ids("/products/slug/p7"));
    assertThat(status("/products/slug/none")).isEqualTo(404);
    verify(table).bySlug("p7");
  }

  @Test
  void aCartQueriesItsMissesTogether() {
    get("/products/2");
    assertThat(ids("/cart?ids=3,99,2,1")).containsExactly("3", "2", "1").isEqualTo(ids("/cart?ids=3,99,2,1"));
    verify(table).byIds(any());
    verify(table).byIds(List.of(3L, 99L, 1L));
    assertThat(List.of("1,x", "1,,2", "1" + ",1".repeat(50))).allMatch(ids -> status("/cart?ids=" + ids) == 400);
  }

  @Test
  void aPageOutlivesAChangeBeyondIt() {
    assertThat(ids("/categories/1")).hasSize(20).startsWith("1").endsWith("20");
    edit(21, Map.of("price", 5));
    assertThat(ids("/categories/1")).hasSize(20);
    verify(table).firstPage(1);
  }

  @Test
  void aNewPriceShowsEverywhere() {
    List<String> paths = List.of("/products/1", "/products/slug/p1", "/cart?ids=1", "/categories/1");
    paths.forEach(this::get);
    assertThat(http.postForObject("/products/1", Map.of("price", 5), JsonNode.class).get("price").asInt()).isEqualTo(5);
    assertThat(paths).allMatch(path -> get(path).findValue("price").asInt() == 5);
  }

  @Test
  void aProductMovesToItsNewSlugAndCategory() {
    List.of("/products/slug/p1", "/products/slug/new", "/categories/1", "/categories/2").forEach(this::status);
    edit(1, Map.of("slug", "new", "category_id", 2));
    assertThat(status("/products/slug/p1")).isEqualTo(404);
    assertThat(ids("/products/slug/new")).containsExactly("1");
    assertThat(ids("/categories/1")).startsWith("2").endsWith("21");
    assertThat(ids("/categories/2")).startsWith("1", "26");
  }

  @Test
  void aBadEditIsRefused() {
    assertThat(edit(99, Map.of("price", 5))).isEqualTo(404);
    assertThat(edit(1, Map.of("price", 1.5))).isEqualTo(400);
    assertThat(edit(1, Map.of("slug", "p2"))).isEqualTo(409);
  }

  @Test
  void ordersAreNumberedInTurn() {
    cacheguard.createSequence("orders", "PREFIX", "ORD");
    for (String number : List.of("ORD1", "ORD2")) {
      assertThat(http.postForObject("/orders", null, JsonNode.class).get("number").asText()).isEqualTo(number);
    }
  }
}
