package shop;

import io.cacheguard.Cacheguard;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.springframework.dao.DataIntegrityViolationException;
import org.springframework.dao.DuplicateKeyException;
import org.springframework.http.HttpStatus;
import org.springframework.http.ProblemDetail;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.server.ResponseStatusException;

@RestController
class ShopController {
  private static final int MAX_CART = 50;

  private final Catalog catalog;
  private final Cacheguard cacheguard;

  ShopController(Catalog catalog, Cacheguard cacheguard) {
    this.catalog = catalog;
    this.cacheguard = cacheguard;
  }

  @GetMapping("/products/{id}")
  ResponseEntity<Product> product(@PathVariable long id) {
    return ResponseEntity.of(catalog.byId(id));
  }

  @GetMapping("/products/slug/{slug}")
  ResponseEntity<Product> productBySlug(@PathVariable String slug) {
    return ResponseEntity.of(catalog.bySlug(slug));
  }

  @GetMapping("/cart")
  List<Product> cart(@RequestParam List<Long> ids) {
    if (ids.size() > MAX_CART || ids.stream().anyMatch(Objects::isNull)) {
      throw new ResponseStatusException(HttpStatus.BAD_REQUEST, "ids must be up to " + MAX_CART + " numbers");
    }
    return catalog.byIds(ids);
  }

  @GetMapping("/categories/{id}")
  List<Product> category(@PathVariable int id) {
    return catalog.firstPage(id);
  }

  @PostMapping("/products/{id}")
  ResponseEntity<Product> edit(@PathVariable long id, @RequestBody Product.Edit edit) {
    return ResponseEntity.of(catalog.update(id, edit));
  }

  @PostMapping("/orders")
  Map<String, String> order() {
    return Map.of("number", cacheguard.next("orders"));
  }

  @ExceptionHandler
  ProblemDetail refused(DataIntegrityViolationException refusal) {
    return refusal instanceof DuplicateKeyException
        ? ProblemDetail.forStatusAndDetail(HttpStatus.CONFLICT, "another product has that slug")
        : ProblemDetail.forStatusAndDetail(HttpStatus.BAD_REQUEST, "the database can't hold that value");
  }
}
