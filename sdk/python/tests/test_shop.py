"""The Django shop and its benchmark variants, over HTTP, each under gunicorn."""

import ast
import contextlib
import http.client
import json
import os
import re
import subprocess

import psycopg
import pytest
import redis
from support import CHECKOUT, eventually, free_port, running

SHOP = CHECKOUT / "examples/shop"
BENCH = CHECKOUT / "benches/shop/django"


def product(id, **changes):
    names = {"slug": f"product-{id}", "name": f"Product {id}"}
    return {"id": id, **names, "category_id": (id - 1) % 10 + 1, "price": 1000} | changes


class Shop:
    def __init__(self, database_url):
        self.port = free_port()
        self.database_url = database_url

    def call(self, method, path, body=None):
        """The reply's JSON, or its status if that isn't 200."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body and json.dumps(body))
            reply = connection.getresponse()
            return json.load(reply) if reply.status == 200 else reply.status

    def get(self, path):
        return self.call("GET", path)

    def sql(self, statement):
        with psycopg.connect(self.database_url, autocommit=True) as connection:
            connection.execute(statement)


@contextlib.contextmanager
def serving(variant, postgres_url, redis_url):
    name = variant.replace("-", "_")
    shop = Shop(f"{postgres_url}/{name}")
    files = ["-f", SHOP / "schema.sql", "-f", SHOP / "seed.sql"]
    subprocess.run(
        ["psql", f"{postgres_url}/postgres", "-c", f"CREATE DATABASE {name}"], check=True
    )
    subprocess.run(["psql", shop.database_url, *files], check=True)
    settings = {"PORT": str(shop.port), "DATABASE_URL": shop.database_url, "REDIS_URL": redis_url}
    with running([BENCH / "run", variant], env=os.environ | settings):
        eventually(lambda: shop.get("/") == 404, ConnectionError)
        yield shop


@pytest.fixture(scope="module")
def shop(postgres_url, redis_url):
    redis.Redis.from_url(redis_url).flushall()
    with serving("cacheguard", postgres_url, redis_url) as shop:
        yield shop


def test_a_product_by_id_and_by_slug(shop):
    for _ in range(2):
        assert shop.get("/products/7") == shop.get("/products/slug/product-7") == product(7)
        shop.sql("UPDATE product SET price = 1 WHERE id = 7")  # unseen, so it shows the hit
    for missing in ("5000", "9" * 30, "slug/nope", "slug/%00"):
        assert shop.get(f"/products/{missing}") == 404


def test_the_cart(shop):
    assert shop.get("/cart?ids=303,5000,301,303") == [product(303), product(301), product(303)]
    ids = range(400, 450)
    assert shop.get("/cart?ids=" + ",".join(map(str, ids))) == [product(id) for id in ids]
    assert shop.get("/cart") == []
    assert shop.get("/cart?ids=a") == shop.get("/cart?ids=" + ",".join("1" * 51)) == 400


def test_a_category(shop):
    assert shop.get("/categories/9") == [product(id) for id in range(9, 200, 10)]
    assert shop.get("/categories/99") == shop.get("/categories/" + "9" * 30) == []


def test_an_edit_shows_on_every_route(shop):
    paths = ["/products/2", "/products/slug/product-2", "/products/slug/h%C3%A4t", "/cart?ids=2"]
    paths += ["/categories/2", "/categories/77"]
    for path in paths:
        shop.get(path)
    changes = {"price": 5, "name": "Hat", "slug": "hät", "category_id": 77}
    hat, rest = product(2, **changes), [product(id) for id in range(12, 210, 10)]
    assert shop.call("POST", "/products/2", changes) == hat
    assert [shop.get(path) for path in paths] == [hat, 404, hat, [hat], rest, [hat]]


def test_a_bad_edit_changes_nothing(shop):
    for body in ({"price": "5"}, {"id": 1}, {"price": 2**70}, {"name": "\0"}, [1], None):
        assert shop.call("POST", "/products/3", body) == 400
    assert shop.call("POST", "/products/3", {"slug": "product-4"}) == 409
    assert shop.call("POST", "/products/5000", {"price": 5}) == 404
    assert shop.get("/products/3") == product(3)


def test_orders_get_rising_numbers(shop, client):
    client.execute_command("SEQ.CREATE", "shop:orders", "PREFIX", "ORD", "WIDTH", 3)
    orders = [shop.call("POST", "/orders") for _ in range(2)]
    assert orders == [{"number": "ORD001"}, {"number": "ORD002"}]


def test_the_loaded_guard_blocks_unknown_ids(shop, client, redis_url):
    guard = (BENCH / "guard").read_text().strip()
    load = [os.environ["CACHEGUARD_BIN"], "load", guard, "--url", redis_url]
    subprocess.run(
        [*load, "--from", shop.database_url, "--query", "SELECT id FROM product"], check=True
    )
    client.config_set("cacheguard.guard-probes-per-second", 0)
    assert (shop.get("/products/500"), shop.get("/products/6000")) == (product(500), 404)
    assert client.keys("shop:product:*") == ["shop:product:500"]


def test_the_caching_takes_at_most_15_lines():
    """Counts every line of each simple statement that names the library or what it returns."""
    names = re.compile(r"cacheguard|CACHEGUARD|get_cache|\bregister\b|\bproducts\.|import products")
    lines = sum(
        node.end_lineno - node.lineno + 1
        for path in SHOP.glob("django/shop/*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.stmt)
        and not hasattr(node, "body")
        and names.search(ast.unparse(node))
    )
    assert 5 < lines <= 15


@pytest.mark.parametrize("variant", ["django-redis-cache", "cacheops"])
def test_a_peer_caches_and_evicts(postgres_url, redis_url, client, variant):
    with serving(variant, postgres_url, redis_url) as peer:

        def read():
            return peer.get("/products/1"), peer.get("/categories/1")[0], peer.get("/products/5000")

        assert read() == (product(1), product(1), 404)
        peer.sql("UPDATE product SET price = 1; INSERT INTO product VALUES (5000, 'a', 'a', 9, 1)")
        assert read() == (product(1), product(1), 404)
        assert peer.call("POST", "/products/1", {"price": 5}) == product(1, price=5)
        assert read() == (product(1, price=5), product(1, price=5), 404)
