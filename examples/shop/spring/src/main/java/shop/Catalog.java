package shop;

import static java.util.stream.Collectors.toMap;

import io.cacheguard.Cacheguard;
import io.cacheguard.LoadingCache;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.core.ParameterizedTypeReference;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;

/** All of the shop's caching. A slug or a page is tagged with the products that it shows. */
@Service
public class Catalog {
  private final ProductTable table;
  private final Cacheguard cacheguard;
  private final LoadingCache<Long, Product> products;
  private final LoadingCache<String, Product> slugs;
  private final LoadingCache<Integer, List<Product>> pages;

  Catalog(ProductTable table, Cacheguard cacheguard) {
    this.table = table;
    this.cacheguard = cacheguard;
    products = cacheguard.cache("products", Product.class);
    slugs = cacheguard.<String, Product>cache("slugs", Product.class)
        .withTags((slug, product) -> product == null ? List.of() : List.of(tag(product)));
    pages = cacheguard.<Integer, List<Product>>cache("pages", new ParameterizedTypeReference<>() {})
        .withTags((category, page) -> page.stream().map(Catalog::tag).toList());
  }

  private static String tag(Product product) {
    return "product:" + product.id();
  }

  @Cacheable(cacheNames = "products", sync = true)
  public Optional<Product> byId(long id) {
    return table.byId(id);
  }

  public Optional<Product> bySlug(String slug) {
    return Optional.ofNullable(slugs.getOrLoad(slug, () -> table.bySlug(slug).orElse(null)));
  }

  public List<Product> byIds(List<Long> ids) {
    Map<Long, Product> found =
        products.getAllOrLoad(ids, misses -> table.byIds(misses).stream().collect(toMap(Product::id, row -> row)));
    return ids.stream().map(found::get).filter(Objects::nonNull).toList();
  }

  public List<Product> firstPage(int categoryId) {
    return pages.getOrLoad(categoryId, () -> table.firstPage(categoryId));
  }

  /** The cache changes after the commit. */
  @Transactional
  public Optional<Product> update(long id, Product.Edit edit) {
    Optional<Product> updated = table.update(id, edit);
    updated.ifPresent(product -> {
      products.put(id, product);
      cacheguard.purge(tag(product));
      // The tag reaches where the product was. These are where it may be new.
      if (edit.slug() != null) {
        slugs.invalidate(product.slug());
      }
      if (edit.categoryId() != null) {
        pages.invalidate(product.categoryId());
      }
    });
    return updated;
  }
}
