package shop;

import java.net.URI;
import java.util.Objects;
import javax.sql.DataSource;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.jdbc.DataSourceBuilder;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;

/** JDBC has no {@code postgres://user@host/db} form of its own. */
@Configuration
public class DatabaseConfiguration {
  @Bean
  DataSource dataSource(@Value("${DATABASE_URL}") URI url) {
    String[] user = Objects.requireNonNull(url.getUserInfo(), "DATABASE_URL names no user").split(":", 2);
    String place = url.toString().substring(url.toString().indexOf('@') + 1);
    return DataSourceBuilder.create().url("jdbc:postgresql://" + place)
        .username(user[0]).password(user.length > 1 ? user[1] : null).build();
  }
}
