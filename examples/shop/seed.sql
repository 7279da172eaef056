-- Fills a new product table: psql -v products=200000 -v categories=500 -f seed.sql
-- Product n has the slug product-n and the price 1000. Products are dealt to the
-- categories in turn: 1 to category 1, 2 to category 2, and so on.
\if :{?products}
\else
\set products 1000
\endif
\if :{?categories}
\else
\set categories 10
\endif

INSERT INTO product (slug, name, category_id, price)
SELECT 'product-' || n, 'Product ' || n, (n - 1) % :categories + 1, 1000
FROM generate_series(1, :products) AS n;

ANALYZE product;
