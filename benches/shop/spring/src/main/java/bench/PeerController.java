package bench;

import java.util.List;
import java.util.Optional;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.cache.annotation.Caching;
import org.springframework.http.ResponseEntity;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RestController;
import shop.Product;
import shop.ProductTable;

/** The routes that the benchmark uses. */
@RestController
record PeerController(PeerController.Catalog catalog) {
  @GetMapping("/products/{id}")
  ResponseEntity<Product> product(@PathVariable long id) {
    return ResponseEntity.of(catalog.byId(id));
  }

  @GetMapping("/categories/{id}")
  List<Product> category(@PathVariable int id) {
    return catalog.firstPage(id);
  }

  @PostMapping("/products/{id}")
  ResponseEntity<Product> setPrice(@PathVariable long id, @RequestBody Product.Edit edit) {
    return ResponseEntity.of(catalog.setPrice(id, edit.price()));
  }

  @Service
  static class Catalog {
    private final ProductTable table;

    Catalog(ProductTable table) {
      this.table = table;
    }

    @Cacheable(cacheNames = "products", sync = true)
    public Optional<Product> byId(long id) {
      return table.byId(id);
    }

    @Cacheable(cacheNames = "pages", sync = true)
    public List<Product> firstPage(int categoryId) {
      return table.firstPage(categoryId);
    }

    /** It evicts, because these caches can't keep two writers' puts in order. */
    @Transactional
    @Caching(evict = {
        @CacheEvict(cacheNames = "products", key = "#id"),
        @CacheEvict(cacheNames = "pages", key = "#result.get().categoryId()", condition = "#result.isPresent()")})
    public Optional<Product> setPrice(long id, Long price) {
      return table.update(id, new Product.Edit(price, null, null, null));
    }
  }
}
