package shop;

import java.util.List;
import java.util.Optional;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.stereotype.Repository;

/** The queries, with no cache. */
@Repository
public class ProductTable {
  private final JdbcClient db;

  public ProductTable(JdbcClient db) {
    this.db = db;
  }

  public Optional<Product> byId(long id) {
    return db.sql("SELECT * FROM product WHERE id = ?").param(id).query(Product.class).optional();
  }

  public Optional<Product> bySlug(String slug) {
    return db.sql("SELECT * FROM product WHERE slug = ?").param(slug).query(Product.class).optional();
  }

  public List<Product> byIds(List<Long> ids) {
    return db.sql("SELECT * FROM product WHERE id IN (:ids)").param("ids", ids).query(Product.class).list();
  }

  public List<Product> firstPage(int categoryId) {
    return db.sql("SELECT * FROM product WHERE category_id = ? ORDER BY id LIMIT 20")
        .param(categoryId).query(Product.class).list();
  }

  public Optional<Product> update(long id, Product.Edit edit) {
    return db.sql("""
        UPDATE product SET price = coalesce(?, price), name = coalesce(?, name), slug = coalesce(?, slug),
          category_id = coalesce(?, category_id)
        WHERE id = ? RETURNING *""")
        .params(edit.price(), edit.name(), edit.slug(), edit.categoryId(), id).query(Product.class).optional();
  }
}
