"""cacheguard.django on a real database. After each write, every read must agree with the ORM's."""

import contextlib
import datetime
import decimal
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.db import IntegrityError, connection, connections, transaction
from django.db.models import F, Value
from django.db.models.functions import Concat
from django.test.utils import CaptureQueriesContext
from support import eventually

from cacheguard.django import get_cache, get_or_load, invalidate, register

IDS = [*range(1, 9), 50, 51]
SLUGS = ["a", "b", "c", "d", "new", "a2", "b2"]
GUARD = "t:store_item"


@pytest.fixture(autouse=True)
def store(django_project, client):
    """Items 1 to 4, on shelves 1 and 2, behind an armed guard. The next id is 5."""
    global Bargain, Book, Item, Sample, Secret, Shelf, items, samples
    from store.models import Bargain, Book, Item, Sample, Secret, Shelf, items, samples

    Shelf.objects.all().delete()
    Shelf.objects.bulk_create(Shelf(pk=pk) for pk in (1, 2, 3))
    if connection.vendor == "postgresql":
        sql("ALTER SEQUENCE store_item_id_seq RESTART")
    else:
        sql("DELETE FROM sqlite_sequence")
    for slug, shelf in zip("abc", (1, 1, 2), strict=True):
        Item.objects.create(slug=slug, shelf_id=shelf, spare_shelf_id=3)
    Book.objects.create(slug="d", shelf_id=2)
    client.flushall()
    client.config_set("cacheguard.guard-probes-per-second", 0)
    rebuild_guard(client, [1, 2, 3, 4])


def rebuild_guard(client, ids, guard=GUARD):
    token = client.execute_command("GUARD.REBUILD", guard)
    client.execute_command("GUARD.LOAD", guard, token, "\n".join(map(str, ids)))
    client.execute_command("GUARD.ARM", guard, "TOKEN", token)


def guard_says(client, id):
    return client.execute_command("GUARD.CHECK", GUARD, id)


def sql(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)


def needs_postgres():
    if connection.vendor != "postgresql":
        pytest.skip("needs PostgreSQL")


@contextlib.contextmanager
def queries(count):
    with CaptureQueriesContext(connection) as captured:
        yield
    assert len(captured) == count, captured.captured_queries


def elsewhere(work):
    """Run on another thread, and so on another connection."""
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(work).result()
        finally:
            pool.submit(connections.close_all)


def show(item):
    return item and (item.pk, item.slug, item.price, item.shelf_id, item.spare_shelf_id)


def cached_view():
    return (
        [show(items.get(id)) for id in IDS],
        [show(items.get(slug=slug)) for slug in SLUGS],
        [[show(item) for item in items.list(shelf=shelf, limit=9)] for shelf in (1, 2, 3)],
        [show(item) for item in items.list(order_by=["-price"], limit=2, offset=1)],
    )


def true_view():
    rows = Item.objects.order_by("pk")
    return (
        [show(rows.filter(pk=id).first()) for id in IDS],
        [show(rows.filter(slug=slug).first()) for slug in SLUGS],
        [[show(item) for item in rows.filter(shelf=shelf)[:9]] for shelf in (1, 2, 3)],
        [show(item) for item in rows.order_by("-price", "pk")[1:3]],
    )


def test_a_second_read_makes_no_query():
    assert cached_view() == true_view()
    with queries(0):
        view = cached_view()
        assert items.get("01") == items.get(pk=1) == items.get(id=1) == Item(pk=1)
        assert items.get(None) is None
    assert view == true_view()


def test_the_guard_keeps_unknown_ids_from_the_database():
    with queries(0):
        assert items.get(999) is None
        assert items.in_bulk([998, 997]) == {}


def test_a_bulk_read_makes_one_query_for_its_misses():
    items.get(2)
    with queries(1):
        assert list(items.in_bulk([3, 999, 2, "1", 3])) == [3, 2, 1]
    with queries(1):
        found = items.in_bulk(["c", "nope", "a"], field_name="slug")
    assert {slug: item.pk for slug, item in found.items()} == {"c": 3, "a": 1}
    with queries(0):
        assert (items.get(3).slug, items.get(slug="c").pk, items.get(slug="nope")) == ("c", 3, None)


def create_sample():
    return Sample.objects.create(
        amount=decimal.Decimal("1234567.8901"),
        at=datetime.datetime(2027, 1, 2, 3, 4, 5, 678901, datetime.UTC),
        took=datetime.timedelta(days=-1, microseconds=7),
        ratio=math.inf,
        blob=b"\x00\xff",
        notes={"big": 2**62 + 1, "text": "é"},
    )


def test_every_kind_of_field_comes_back_as_it_was():
    stored = Sample.objects.get(pk=create_sample().pk)
    samples.get(stored.pk)
    with queries(0):
        cached = samples.get(stored.pk.hex.upper())
        for field in Sample._meta.fields:
            ours, theirs = getattr(cached, field.name), getattr(stored, field.name)
            assert (type(ours), ours) == (type(theirs), theirs), field
    stored.delete()
    assert samples.get(cached.pk) is None


def test_a_guard_that_was_loaded_from_the_database_passes_a_uuid(client):
    pk = create_sample().pk
    with connection.cursor() as cursor:
        cursor.execute("SELECT CAST(id AS text) FROM store_sample")
        rebuild_guard(client, [id for (id,) in cursor.fetchall()], "t:store_sample")
    assert samples.get(pk) == Sample(pk=pk)


def test_a_field_that_would_come_back_as_another_type_is_refused():
    from store.models import Profile, profiles

    pk = Profile.objects.create(settings={"dark": True}).pk
    with pytest.raises(ImproperlyConfigured, match=r"Profile\.settings"):
        profiles.get(pk)


def test_a_row_leaves_the_list_of_a_generated_field():
    from store.models import Parcel, parcels

    def sizes():
        return [len(parcels.list(kilos=kilos, limit=9)) for kilos in (1, 2)]

    Parcel.objects.create(grams=1000)
    assert sizes() == [1, 0]
    Parcel.objects.update(grams=2000)
    assert sizes() == [0, 1]


def save(model, pk, **changes):
    row = model.objects.get(pk=pk)
    vars(row).update(changes)
    row.save()


def save_an_outdated_instance():
    outdated = Item.objects.get(pk=1)
    Item.objects.filter(pk=1).update(slug="a2", shelf=3)
    cached_view()
    outdated.price = 5
    outdated.save()


def upsert(*fields):
    rows = [Item(slug="a", price=7, shelf_id=3), Item(slug="new")]
    Item.objects.bulk_create(
        rows, update_conflicts=True, update_fields=fields, unique_fields=["slug"]
    )


def copy():
    needs_postgres()
    statement = "COPY store_item (id, slug, price, shelf_id) FROM STDIN"
    with connection.cursor() as cursor, cursor.copy(statement) as rows:
        rows.write_row((50, "new", 1, 1))


def execute_many():
    with connection.cursor() as cursor:
        cursor.executemany("UPDATE store_item SET price = %s WHERE id = %s", [(8, 1), (9, 2)])


def truncate_a_parent():
    needs_postgres()
    sql("TRUNCATE store_shelf CASCADE")


def call_a_function():
    needs_postgres()
    body = "INSERT INTO store_' || 'item VALUES (50, ''new'', 1, 1)"
    sql(f"DO $$ BEGIN EXECUTE '{body}'; END $$")
    items.flush()


INSERT = "INSERT INTO store_item (id, slug, price, shelf_id) VALUES (50, 'new', 1, 1)"

# After these the guard still blocks.
KNOWN_WRITES = {
    "create": lambda: Item.objects.create(slug="new"),
    "create with an id": lambda: Item(pk=50, slug="new").save(),
    "create a child": lambda: Book.objects.create(slug="new"),
    "save": lambda: save(Item, 1, slug="new", shelf_id=3),
    "save an outdated instance": save_an_outdated_instance,
    "save a proxy": lambda: save(Bargain, 1, price=5),
    "save a child": lambda: save(Book, 4, slug="new"),
    "update a child": lambda: Book.objects.update(price=5, pages=2),
    "update": lambda: Item.objects.filter(shelf=1).update(price=F("price") + 1),
    "update a unique field": lambda: Item.objects.update(slug=Concat("slug", Value("2"))),
    "update through a join": lambda: Item.objects.filter(book__pages=0).update(shelf=3),
    "move by a related manager": lambda: Shelf(pk=3).item_set.add(Item.objects.get(pk=1)),
    "bulk_create": lambda: Item.objects.bulk_create([Item(slug="new"), Item(pk=50, slug="a2")]),
    "bulk_update": lambda: Item.objects.bulk_update(
        [Item(pk=1, slug="a2", shelf_id=3), Item(pk=2, slug="new")], ["slug", "shelf"]
    ),
    "delete": lambda: Item(pk=1).delete(),
    "cascade": lambda: Shelf.objects.filter(pk=2).delete(),
    "set null": lambda: Shelf.objects.filter(pk=3).delete(),
    "raw update": lambda: sql("/* hi */ update store_item set slug = 'new' where id = 1"),
    "raw delete": lambda: sql('DELETE FROM "store_item" WHERE id = 1'),
    "executemany": execute_many,
    "truncate a parent": truncate_a_parent,
}
# Only PostgreSQL tells the keys that these make.
RETURNING_WRITES = {
    "update the key": lambda: Item.objects.filter(pk=1).update(id=F("id") + 50),
    "ignore conflicts": lambda: Item.objects.bulk_create(
        [Item(slug="a"), Item(slug="new")], ignore_conflicts=True
    ),
    "upsert": lambda: upsert("price"),
    "upsert a list's field": lambda: upsert("shelf"),
}
UNKNOWN_WRITES = {
    "raw insert": lambda: sql(INSERT),
    "raw queryset": lambda: list(Item.objects.raw(INSERT + " RETURNING *")),
    "raw update of the key": lambda: sql("UPDATE store_item SET id = 50 WHERE slug = 'a'"),
    "copy": copy,
    "flush": call_a_function,
}
WRITES = KNOWN_WRITES | RETURNING_WRITES | UNKNOWN_WRITES


@pytest.mark.parametrize("scope", [contextlib.nullcontext, transaction.atomic])
@pytest.mark.parametrize("name", WRITES)
def test_no_write_leaves_a_wrong_answer(client, caplog, name, scope):
    before = cached_view()
    with scope():
        WRITES[name]()
    assert cached_view() == true_view() != before
    if name in UNKNOWN_WRITES:
        assert guard_says(client, 999) == "unguarded"
        assert "cacheguard load" in caplog.text
    elif name in KNOWN_WRITES or connection.vendor == "postgresql":
        assert guard_says(client, 999) == "blocked"


def test_a_write_of_many_rows_is_one_purge(client):
    cached_view()
    client.config_resetstat()
    Item.objects.bulk_create(Item(slug=f"n{n}") for n in range(1100))
    cached_view()
    Item.objects.update(shelf=3)
    assert cached_view() == true_view()
    if connection.vendor == "postgresql":  # SQLite inserts in small batches
        assert "cmdstat_cache.invalidate" not in map(str.lower, client.info("commandstats"))


def test_a_write_leaves_other_rows_cached(client):
    cached_view()
    save(Item, 1, price=5)
    Shelf.objects.filter(pk__in=Item.objects.values("price")).update(id=F("id"))
    sql("SELECT * FROM store_item")
    with queries(0):
        assert items.get(2).slug == "b"
        assert len(items.list(shelf=2, limit=9)) == 2
    sql("INSERT INTO store_shelf (id) SELECT id + 10 FROM store_item")
    assert guard_says(client, 999) == "blocked"


def test_a_change_of_a_plain_field_is_one_statement():
    needs_postgres()
    with queries(1):
        assert Item.objects.filter(shelf=1).update(price=5) == 2


@contextlib.contextmanager
def manual_transaction():
    transaction.set_autocommit(False)
    yield
    transaction.commit()
    transaction.set_autocommit(True)


@contextlib.contextmanager
def raw_transaction():
    sql("/* start */ BEGIN")
    yield
    sql("COMMIT -- done")


@pytest.mark.parametrize("scope", [transaction.atomic, manual_transaction, raw_transaction])
def test_a_transaction_sees_its_own_writes_and_others_see_them_after_the_commit(scope):
    before = true_view()
    with scope():
        save(Item, 1, slug="a2")
        Item.objects.create(slug="new")
        assert cached_view() == true_view() != before
        assert list(items.in_bulk([5])) == [5]
        assert elsewhere(cached_view) == before
    assert cached_view() == true_view() != before


def test_writes_are_invalidated_after_a_raw_commit_has_failed():
    needs_postgres()
    cached_view()
    sql("BEGIN")
    sql("INSERT INTO store_book (item_ptr_id, pages) VALUES (999, 1)")
    with pytest.raises(IntegrityError):
        sql("COMMIT")
    Item.objects.update(price=5)
    assert elsewhere(cached_view) == true_view()


def test_a_rollback_leaves_nothing_cached():
    before = true_view()
    with pytest.raises(IntegrityError), transaction.atomic():
        save(Item, 1, price=5)
        assert items.get(1).price == 5
        assert get_or_load("own", lambda: "uncommitted") == "uncommitted"
        Item.objects.create(slug="b")
    assert cached_view() == before
    assert get_or_load("own", lambda: "committed") == "committed"


def test_on_commit_hooks_see_the_write_and_cannot_prevent_its_invalidation():
    def hook():
        raise RuntimeError(f"price {items.get(1).price}")

    items.get(1)
    with pytest.raises(RuntimeError, match="price 5"), transaction.atomic():
        transaction.on_commit(hook)
        save(Item, 1, price=5)


def test_own_keys_are_invalidated_after_the_commit():
    with transaction.atomic():
        invalidate("own")
        assert elsewhere(lambda: get_or_load("own", lambda: "old")) == "old"
    assert get_or_load("own", lambda: "new") == "new"


def test_a_new_row_is_in_the_guard_before_its_commit_and_after_a_rebuild(client):
    with transaction.atomic():
        id = Item.objects.create(slug="new").pk
        assert guard_says(client, id) == "pass"
        rebuild_guard(client, [1, 2, 3, 4])
        assert guard_says(client, id) == "blocked"
    assert items.get(id).slug == "new"


def test_a_load_that_a_write_overtakes_is_not_cached():
    def write_after_the_query(execute, *args):
        result = execute(*args)
        elsewhere(lambda: Item.objects.filter(pk=1).update(price=F("price") + 1))
        return result

    needs_postgres()
    for read in (lambda: items.get(1), lambda: items.list(shelf=1, limit=1)[0]):
        with connection.execute_wrapper(write_after_the_query):
            old = read().price
        assert read().price == old + 1


def test_a_write_goes_on_and_is_retried_while_redis_refuses_it(client, caplog):
    cached_view()
    client.config_set("min-replicas-to-write", 1)
    try:
        Item.objects.create(slug="new")
        assert "being retried" in caplog.text
    finally:
        client.config_set("min-replicas-to-write", 0)
    eventually(lambda: cached_view() == true_view())


def test_a_background_refresh_closes_its_connection():
    used = []

    def load():
        used.append((connections["default"], threading.current_thread()))
        return Item.objects.count()

    get_cache().get_or_load("count", lambda: 0)
    get_cache().invalidate("count", stale=1000)
    assert get_or_load("count", load) == 0
    eventually(lambda: get_or_load("count", load) == 4)
    [(db, thread)] = used
    assert thread is not threading.current_thread()
    assert db.connection is None


def test_what_cannot_be_cached_safely_is_refused():
    with pytest.raises(ValueError, match="isn't unique"):
        items.get(price=1)
    with pytest.raises(ValueError, match="no field 'shelf__id'"):
        items.list(shelf__id=1, limit=1)
    with pytest.raises(TypeError, match="expression"):
        items.list(price=F("id"), limit=1)
    with pytest.raises(ValidationError):
        items.get("one")
    with pytest.raises(ImproperlyConfigured, match="may hide rows"):
        register(Secret)
    with pytest.raises(ImproperlyConfigured, match="can't be part of a key"):
        register(Secret, lists=["is_hidden"], unfiltered=True)
    with pytest.raises(ImproperlyConfigured, match="table of its own"):
        register(Book)


def test_the_system_check_warns_of_atomic_requests(monkeypatch):
    assert checks.run_checks(tags=["caches"]) == []
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    assert [found.id for found in checks.run_checks(tags=["caches"])] == ["cacheguard.W001"]
