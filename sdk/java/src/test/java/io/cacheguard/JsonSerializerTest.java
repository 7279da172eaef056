package io.cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.fasterxml.jackson.annotation.JsonIgnore;
import com.fasterxml.jackson.annotation.JsonTypeInfo;
import java.math.BigDecimal;
import java.time.LocalDateTime;
import java.time.ZonedDateTime;
import java.util.ArrayList;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import org.junit.jupiter.api.Test;
import org.springframework.core.ResolvableType;
import org.springframework.data.redis.serializer.SerializationException;
import org.springframework.util.LinkedCaseInsensitiveMap;

class JsonSerializerTest {
  static class Account {
    @JsonIgnore
    private final String password;

    Account(String password) {
      this.password = password;
    }

    public String getDerived() {
      return "not a field";
    }
  }

  static class Admin extends Account {
    Admin() {
      super("x");
    }
  }

  record Everything(Map<Long, List<Account>> accounts, Set<String> names, BigDecimal price, LocalDateTime local,
      ZonedDateTime zoned, Date date, Optional<Long> large, byte[] bytes, Thread.State state) {}

  static class Page extends ArrayList<String> {
    private static final long serialVersionUID = 1;
    long total;
  }

  record Open(@JsonTypeInfo(use = JsonTypeInfo.Id.CLASS) Object value) {}

  private static <V> JsonSerializer<V> of(Class<V> type) {
    return new JsonSerializer<>(ResolvableType.forClass(type));
  }

  @Test
  void whatJavaSerializationKeptIsKept() {
    var value = new Everything(Map.of(1L, List.of(new Account("secret"))), Set.of("a", "b", "c"),
        new BigDecimal("1.50"), LocalDateTime.parse("2027-01-02T03:04:05.000000006"),
        ZonedDateTime.parse("2027-01-02T03:04+01:00[Europe/Paris]"),
        new Date(1234), Optional.of(Long.MAX_VALUE), new byte[] {-1}, Thread.State.NEW);
    var json = of(Everything.class);
    assertThat(json.deserialize(json.serialize(value))).usingRecursiveComparison().isEqualTo(value);
  }

  @Test
  void aValueThatWouldChangeIsRefused() {
    assertThatThrownBy(() -> of(Account.class).serialize(new Admin())).isInstanceOf(SerializationException.class);
    assertThatThrownBy(() -> of(Map.class).serialize(Map.of("id", 1L))).isInstanceOf(SerializationException.class);
    assertThatThrownBy(() -> of(Object.class).serialize(Set.of("a"))).isInstanceOf(SerializationException.class);
  }

  @Test
  void aContainerThatIsMoreThanItsItemsIsRefused() {
    Page page = new Page();
    page.total = 7;
    assertThatThrownBy(() -> of(Page.class).serialize(page)).isInstanceOf(SerializationException.class);
    assertThatThrownBy(() -> of(List.class).serialize(page)).isInstanceOf(SerializationException.class);
    for (Map<?, ?> map : List.of(new LinkedCaseInsensitiveMap<>(), new TreeMap<>(String.CASE_INSENSITIVE_ORDER))) {
      assertThatThrownBy(() -> of(Map.class).serialize(map)).isInstanceOf(SerializationException.class);
    }
    assertThat(of(Map.class).serialize(new TreeMap<>(Map.of("a", "b")))).asString().isEqualTo("{\"a\":\"b\"}");
  }

  @Test
  void dataNamesNoClass() {
    byte[] json = "{\"value\":{\"@class\":\"java.util.Random\"}}".getBytes(UTF_8);
    assertThat(of(Open.class).deserialize(json).value()).isEqualTo(Map.of("@class", "java.util.Random"));
  }

  @Test
  void theJsonOfAnotherVersionIsRefused() {
    for (String json : List.of("{}", "{\"id\":1,\"price\":1.5}", "{\"id\":1,\"price\":1,\"gone\":1}")) {
      assertThatThrownBy(() -> of(StockApplication.Product.class).deserialize(json.getBytes(UTF_8)))
          .isInstanceOf(SerializationException.class);
    }
  }
}
