package shop;

public record Product(long id, String slug, String name, int categoryId, long price) {
  /** What a request may change. A null field stays as it is. */
  public record Edit(Long price, String name, String slug, Integer categoryId) {}
}
