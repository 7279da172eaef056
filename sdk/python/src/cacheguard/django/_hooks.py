"""Sees every write that goes through a Django connection, and finds out which rows it changed.

Signals miss `update`, `bulk_create` and raw SQL. So this wraps the three SQL compilers that all of
the ORM's writes go through, and reads all other SQL in an execute wrapper.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from django.db import connections, models, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.backends.utils import CursorWrapper
from django.db.models.sql import InsertQuery, Query, UpdateQuery, compiler

from ._cache import in_transaction, state
from ._model import MAX_CHANGED_ROWS, CachedModel, Row, registry

_sql = functools.partial(re.compile, flags=re.IGNORECASE | re.DOTALL)
_SELECT = _sql(r"[\s(]*SELECT\b[^;]*+;?\s*$")
_COMMENT = _sql(r"/\*.*?\*/|--[^\n]*")
_BEGIN = _sql(r"\s*(BEGIN|START\s+TRANSACTION)\b")
_END = _sql(r"(^|;)\s*(COMMIT|END|ROLLBACK|ABORT)(\s+(WORK|TRANSACTION))?\s*;?\s*$")
_CHANGES = _sql(r"\b((?<!FOR )(?<!FOR NO KEY )UPDATE|DELETE|TRUNCATE|ALTER|DROP)\b")
_INSERTS = _sql(
    r"\b(INSERT|MERGE|LOAD|RENAME|ATTACH|EXCHANGE|REPLACE(?!\s*\()|COPY(?!\s*\()(?=.*\bFROM\b))\b"
)
_PLAIN_INSERT = _sql(r"\bINSERT\s+INTO\s+[\w.\"`]+\s*(\(|VALUES\b|SELECT\b)")
_CASCADE = _sql(r"\bTRUNCATE\b.*\bCASCADE\b")
_ASSIGNMENTS = _sql(r"\bSET\b(.*\bWHERE\b|.*)")
_PQ_OPEN = (2, 3)  # libpq's states of a transaction: under way, and failed


@functools.cache
def install() -> None:
    writers = (compiler.SQLInsertCompiler, compiler.SQLUpdateCompiler, compiler.SQLDeleteCompiler)
    for writer in writers:
        _wrap(writer, "execute_sql", _orm_write)
    # Not on_commit: the hooks before ours could read the old rows, or raise and so skip it.
    _wrap(BaseDatabaseWrapper, "commit", _end_transaction)
    _wrap(BaseDatabaseWrapper, "rollback", _end_transaction)
    CursorWrapper.copy = _copy  # type: ignore[attr-defined]
    connection_created.connect(_connected)
    for db in connections.all(initialized_only=True):
        _connected(db)


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    setattr(owner, name, functools.partialmethod(wrapper, getattr(owner, name)))


def _connected(connection: Any, **kwargs: Any) -> None:
    state(connection).in_raw_transaction = False
    if _statement not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _statement)
    if connection.vendor == "postgresql":
        from django.db.backends.postgresql.base import CursorDebugWrapper

        CursorDebugWrapper.copy = _copy  # type: ignore[method-assign,assignment]


def _end_transaction(db: Any, end: Callable[[Any], None]) -> None:
    try:
        end(db)
    finally:  # a commit that reports an error may still have happened
        if not db.in_atomic_block:
            state(db).in_raw_transaction = False
            state(db).send()


@contextlib.contextmanager
def _writing(db: Any) -> Iterator[None]:
    """Surround a write, which in autocommit is a transaction of its own."""
    try:
        yield
    finally:
        if not in_transaction(db):
            state(db).send()


def _statement(execute: Any, sql: Any, params: Any, many: bool, context: Any) -> Any:
    db, cursor = context["connection"], context["cursor"]
    text = _text(sql, cursor)
    if (write := state(db).orm_write) and _is_write_of(text, db.ops.quote_name(write[0])):
        return write[1](lambda sql: execute(sql, params, many, context), sql, cursor)
    if _SELECT.match(text):
        return execute(sql, params, many, context)
    with _raw_write(db, text):
        return execute(sql, params, many, context)


def _is_write_of(sql: str, table: str) -> bool:
    """Tells the ORM's own statement from others that run meanwhile, as in a field's pre_save."""
    return sql.startswith(("INSERT", "UPDATE", "DELETE")) and table in sql[: len(table) + 30]


@contextlib.contextmanager
def _copy(cursor: Any, sql: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
    """psycopg's COPY, which execute wrappers don't see."""
    with (
        _raw_write(cursor.db, _text(sql, cursor)),
        cursor.cursor.copy(sql, *args, **kwargs) as copy,
    ):
        yield copy


def _text(sql: Any, cursor: Any) -> str:
    if isinstance(sql, bytes):
        return sql.decode(errors="replace")
    return sql if isinstance(sql, str) else str(sql.as_string(cursor.cursor))


@contextlib.contextmanager
def _raw_write(db: Any, sql: str) -> Iterator[None]:
    """SQL isn't parsed: if it names a table and may write, any row of it may have changed."""
    with _writing(db):
        for cached in registry.values():
            if _has_word(sql, cached.table) or _CASCADE.search(sql):
                inserted = _may_add_keys(sql, cached)
                if inserted or _CHANGES.search(sql):
                    cached.changed_all(db, inserted=inserted)
        try:
            yield
        finally:
            if db.vendor == "postgresql" and db.connection:
                state(db).in_raw_transaction = db.connection.info.transaction_status in _PQ_OPEN
        if db.vendor != "postgresql":  # not every driver can be asked
            bare = _COMMENT.sub(" ", sql)
            is_open = state(db).in_raw_transaction or _BEGIN.match(bare)
            state(db).in_raw_transaction = bool(is_open and not _END.search(bare))


def _may_add_keys(sql: str, cached: CachedModel[Any]) -> bool:
    assigned = _ASSIGNMENTS.search(sql)
    if assigned and _has_word(assigned[0], cached.model._meta.pk.column):
        return True
    ours = _PLAIN_INSERT.sub(lambda into: into[0] if _has_word(into[0], cached.table) else "", sql)
    return bool(_INSERTS.search(ours))


def _has_word(sql: str, name: str) -> bool:
    word = name.rpartition(".")[2].strip('"')
    return bool(_sql(rf"(?<!\w){re.escape(word)}(?!\w)").search(sql))


def _orm_write(writer: Any, execute_sql: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    db, meta = writer.connection, writer.query.model._meta
    cached = registry.get(meta.db_table)
    run = functools.partial(execute_sql, writer, *args, **kwargs)
    if not cached:
        with _intercepting(db, (meta.db_table, lambda execute, sql, cursor: execute(sql))):
            return run()
    with _writing(db):
        if meta.concrete_model is cached.model:
            return _write_rows(cached, writer, run)
        # A migration's model may lack the columns that we watch, so its SQL counts as raw.
        return run()


@contextlib.contextmanager
def _intercepting(db: Any, orm_write: Any) -> Iterator[None]:
    outer, state(db).orm_write = state(db).orm_write, orm_write
    try:
        yield
    finally:
        state(db).orm_write = outer


def _write_rows(cached: CachedModel[Any], writer: Any, run: Callable[[], Any]) -> Any:
    """Run a write of the ORM, and note the rows that it changed."""
    db, query, pk = writer.connection, writer.query, cached.model._meta.pk.attname
    is_insert = isinstance(query, InsertQuery)
    assigned = _assigned(query)
    inserted = is_insert or pk in assigned
    if assigned:  # a generated field may depend on any other
        assigned |= {field.attname for field in cached.model._meta.fields if field.generated}
    moves = not assigned.isdisjoint(cached.watched)
    returning = db.vendor == "postgresql"
    can_lock = not (state(db).in_raw_transaction and db.autocommit)  # Django would refuse
    needs_old = can_lock and not is_insert and (moves or not returning)
    new: list[Row] = []

    def execute_returning(execute: Callable[[str], Any], sql: str, cursor: Any) -> Any:
        if not returning:
            return execute(sql)
        columns = ", ".join(map(db.ops.quote_name, cached.watched.values()))
        has_own = bool(getattr(writer, "returning_fields", None))
        result = execute(f"{sql}{',' if has_own else ' RETURNING'} {columns}")
        ours = slice(-len(cached.watched), None)
        new.extend(dict(zip(cached.watched, row[ours], strict=True)) for row in cursor.fetchall())
        if new:
            cursor.scroll(0, mode="absolute")  # Django reads its own columns, and ignores ours
        return result

    # A transaction keeps the old rows locked, and new ones hidden until the guard has them.
    needs_transaction = (needs_old or (inserted and cached.guard)) and not in_transaction(db)
    with transaction.atomic(db.alias) if needs_transaction else contextlib.nullcontext():
        old = _lock_rows(cached, writer) if needs_old else []
        try:
            with _intercepting(db, (cached.table, execute_returning)):
                result = run()
        except BaseException:
            if not in_transaction(db) and db.connection and not db.is_usable():
                cached.changed_all(db, inserted=False)  # it may have committed
            raise
        old_keys = {row[pk] for row in old}
        if returning:
            is_known = not moves or {row[pk] for row in new} <= old_keys
            has_new_keys = True
        else:
            keys = _inserted_keys(writer, result, pk) if is_insert else old_keys
            new = _select(cached, db, keys) if is_insert or moves else []
            has_new_keys = None not in keys and (is_insert or pk not in assigned)
            count = len(keys) if is_insert else getattr(result, "rowcount", result) or 0
            is_known = has_new_keys and count == len(keys) and not (is_insert and assigned)
        cached.changed(db, old + new, inserted=inserted)
        if not is_known:
            cached.changed_all(db, inserted=not has_new_keys)
    return result


def _assigned(query: Any) -> set[str]:
    """The fields that a write sets in rows that exist."""
    is_update = isinstance(query, UpdateQuery)
    fields = [field for field, _, _ in query.values] if is_update else ()
    return {field.attname for field in getattr(query, "update_fields", fields)}


def _lock_rows(cached: CachedModel[Any], writer: Any) -> list[Row]:
    matching = writer.query.chain(klass=Query)
    matching.clear_select_clause()
    rows = models.QuerySet[Any](cached.model, using=writer.using).filter(pk__in=matching)
    # No stronger a lock than the update's own, or it would hold up inserts that refer to the rows.
    rows = rows.select_for_update(no_key=writer.connection.features.has_select_for_no_key_update)
    return list(rows.order_by("pk").values(*cached.watched)[: MAX_CHANGED_ROWS + 1])


def _inserted_keys(writer: Any, returned: Any, pk: str) -> set[Any]:
    names = [field.attname for field in writer.returning_fields or ()]
    if pk in names and len(returned) == len(writer.query.objs):
        return {row[names.index(pk)] for row in returned}
    keys = (getattr(row, pk) for row in writer.query.objs)
    return {None if hasattr(key, "resolve_expression") else key for key in keys}


def _select(cached: CachedModel[Any], db: Any, keys: set[Any]) -> list[Row]:
    rows = models.QuerySet[Any](cached.model, using=db.alias).filter(pk__in=keys - {None})
    return list(rows.order_by().values(*cached.watched))
