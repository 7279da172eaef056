"""A registered model: its reads, and the keys and tags that a change of its rows concerns."""

import builtins
import enum
import functools
import hashlib
import json
import math
import uuid
from collections.abc import Iterable, Sequence
from typing import Any, Generic, Literal, TypeVar, Unpack

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, models, router

from .._errors import log
from .._guard import Guard
from .._options import EntryOptions, ReadOptions, check
from ._cache import closing_connections, get_cache, get_or_load, in_transaction, state

M = TypeVar("M", bound=models.Model)
Row = dict[str, Any]  # by attname

MAX_CHANGED_ROWS = 1000  # past this, one purge of the table is cheaper

registry: dict[str, "CachedModel[Any]"] = {}  # by table


def register(
    model: type[M],
    *,
    lists: Sequence[str] = (),
    guard: bool | Literal["sharded"] = False,
    unfiltered: bool = False,
    **options: Unpack[EntryOptions],
) -> "CachedModel[M]":
    """Cache a model. Call it in models.py, so that every process that writes has done so.

    `lists` names the fields that lists are selected by. `unfiltered` accepts that reads skip the
    filter of a custom default manager.
    """
    meta = model._meta
    if not apps.is_installed("cacheguard.django"):
        raise ImproperlyConfigured('Add "cacheguard.django" to INSTALLED_APPS.')
    if meta.parents or meta.abstract or meta.db_table in registry:
        raise ImproperlyConfigured(f"{meta.label} needs a table of its own, registered once.")
    manager = type(model._default_manager)
    if manager.get_queryset is not models.Manager.get_queryset and not unfiltered:
        raise ImproperlyConfigured(
            f"The default manager of {meta.label} may hide rows, and cached reads would not. "
            "Pass unfiltered=True if every caller may read every row."
        )
    cached = CachedModel(model, lists, guard, options)
    if apps.models_ready:
        cached.watched  # noqa: B018 (fails now if a field won't do)
    registry[meta.db_table] = cached
    return cached


class CachedModel(Generic[M]):
    """What `register` returns. Inside a transaction, all its reads go to the database."""

    def __init__(
        self, model: type[M], lists: Sequence[str], guard: bool | str, options: EntryOptions
    ) -> None:
        check(options, EntryOptions)
        meta = model._meta
        self.model = model
        self.table = meta.db_table
        self.using = router.db_for_write(model)  # a replica could give rows that are out of date
        self._fields = {field.attname: _typed(field) for field in meta.concrete_fields}
        self._names = {field.name: field.attname for field in meta.concrete_fields}
        self._names |= {name: name for name in self._fields} | {"pk": meta.pk.attname}
        self._pk = meta.pk.attname
        self._lists = [self._attname(name) for name in lists]
        self.guard = None
        if guard:
            self.guard = Guard(self.table, self.table + ":{}", sharded=guard == "sharded")
        self._options: ReadOptions = {**options, "tags": [self.table], "guard": None}

    @functools.cached_property
    def watched(self) -> dict[str, str]:
        """The columns that keys and tags are made of. Needs related models to be loaded."""
        for name in (self._pk, *self._lists):
            if not self._is_exact(self._fields.get(name)):
                raise ImproperlyConfigured(f"{self.model._meta.label}.{name} {_NOT_EXACT}")
        return {name: self._fields[name].column for name in (*self._unique, *self._lists)}

    @functools.cached_property
    def _unique(self) -> builtins.list[str]:
        return [n for n, field in self._fields.items() if field.unique and self._is_exact(field)]

    def get(self, pk: Any = None, /, **unique: Any) -> M | None:
        """The row with this primary key or unique field, as in `get(slug="hat")`; or None."""
        if len(unique) + (pk is not None) > 1:
            raise TypeError("get() takes a primary key or one unique field")
        [(field, value)] = unique.items() or [("pk", pk)]
        name = self._unique_attname(field)
        value = self._prepare(name, value)
        if value is None:
            return None
        if self._skips_cache():
            return self._rows().filter(**{name: value}).first()

        def load() -> Row | None:
            return next(map(self._dump, self._rows().filter(**{name: value}).order_by()), None)

        key, options = self._key(name, value), self._options_for(name)
        row = get_cache().get_or_load(key, closing_connections(load), **options)
        return None if row is None else self._instance(row)

    def in_bulk(self, values: Iterable[Any], *, field_name: str = "pk") -> dict[Any, M]:
        """As `QuerySet.in_bulk`, in the order given, with one query for all the misses."""
        name = self._unique_attname(field_name)
        prepared = (self._prepare(name, value) for value in values)
        wanted = {self._key(name, value): value for value in prepared if value is not None}

        def load(keys: builtins.list[str]) -> dict[str, Row]:
            found = self._rows().in_bulk([wanted[key] for key in keys], field_name=name)
            return {self._key(name, value): self._dump(row) for value, row in found.items()}

        if self._skips_cache():
            rows = load(builtins.list(wanted))
        else:
            options = self._options_for(name)
            rows = get_cache().get_or_load_many(wanted, closing_connections(load), **options)
        return {value: self._instance(rows[key]) for key, value in wanted.items() if key in rows}

    def list(
        self, *, order_by: Sequence[str] = (), limit: int, offset: int = 0, **equal: Any
    ) -> builtins.list[M]:
        """A page of the rows whose fields equal these values, by `order_by` and then by key."""
        where = self._where(equal)
        order = ["-" * name.startswith("-") + self._attname(name.lstrip("-")) for name in order_by]

        def load() -> builtins.list[Row]:
            page = self._rows().filter(**where).order_by(*order, self._pk)[offset : offset + limit]
            return [self._dump(row) for row in page]

        page = json.dumps([sorted(where.items()), order, limit, offset], default=str)
        key = f"{self.table}#list:{hashlib.sha256(page.encode()).hexdigest()[:32]}"
        options = self._options | {"tags": self.tags(**where)}
        rows = (
            load() if self._skips_cache() else get_or_load(key, load, using=self.using, **options)
        )
        return [self._instance(row) for row in rows]

    def tags(self, **equal: Any) -> builtins.list[str]:
        """Tags for anything computed from the rows whose fields equal these values."""
        where = self._where(equal)
        narrow = [self._tag(n, where[n]) for n in self._lists if where.get(n) is not None]
        return [self.table, narrow[0] if narrow else f"{self.table}#any"]

    def flush(self, *, inserted: bool = True) -> None:
        """Report a write that Django can't see, as by a trigger. Call it after that statement."""
        db = connections[self.using]
        self.changed_all(db, inserted=inserted)
        if not in_transaction(db):
            state(db).send()

    def changed(self, db: Any, rows: Sequence[Row], *, inserted: bool) -> None:
        """Note the `watched` columns of changed rows, both as they were and as they are."""
        pending = state(db)
        if inserted and self.guard:
            keys = (self._key(self._pk, row[self._pk]) for row in rows)
            pending.tell_guard(get_cache()._adds(keys, self.guard))
        if len(rows) > MAX_CHANGED_ROWS:
            pending.tags.add(self.table)
            return
        for row in rows:
            pending.keys.update(self._key(n, row[n]) for n in self._unique if row[n] is not None)
            pending.tags.update(self._tag(n, row[n]) for n in self._lists if row[n] is not None)
            pending.tags.add(f"{self.table}#any")

    def changed_all(self, db: Any, *, inserted: bool) -> None:
        """Note a change of unknown rows. If some may be new, the guard can't be trusted."""
        state(db).tags.add(self.table)
        if inserted and self.guard:
            log.warning(
                "%r may have new rows that its guard lacks: it is off until `cacheguard load`",
                self.table,
            )
            filters = self.guard.filters(get_cache().prefix)
            state(db).tell_guard(("GUARD.DISARM", name, "REBUILD") for name in filters)

    def _skips_cache(self) -> bool:
        # A router may send this request to another database, whose rows must not be shared.
        using = router.db_for_write(self.model)
        return using != self.using or in_transaction(connections[using])

    def _rows(self) -> models.QuerySet[M]:
        return models.QuerySet(self.model, using=router.db_for_write(self.model))

    def _options_for(self, name: str) -> ReadOptions:
        return self._options | {"guard": self.guard} if name == self._pk else self._options

    def _key(self, name: str, value: Any) -> str:
        field = "" if name == self._pk else f".{name}"
        return f"{self.table}{field}:{self._spell(value)}"

    def _tag(self, name: str, value: Any) -> str:
        # Cut to fit a tag. Values that then share one only purge each other's lists.
        return f"{self.table}.{name}:{self._spell(value):.200}"

    def _spell(self, value: Any) -> str:
        """As the database writes it, which is where `cacheguard load` and `follow` get it."""
        is_uuid = isinstance(value, uuid.UUID)
        if is_uuid and not connections[self.using].features.has_native_uuid_field:
            return str(value.hex)
        return str(value)

    def _attname(self, name: str) -> str:
        if name not in self._names:
            raise ValueError(f"{self.model._meta.label} has no field {name!r} of its own")
        return self._names[name]

    def _unique_attname(self, field: str) -> str:
        if (name := self._attname(field)) not in self._unique:
            raise ValueError(f"{self.model._meta.label}.{field} isn't unique, or {_NOT_EXACT}")
        return name

    def _where(self, equal: Row) -> Row:
        named = {self._attname(field): value for field, value in equal.items()}
        return {name: self._prepare(name, value) for name, value in named.items()}

    def _prepare(self, name: str, value: Any) -> Any:
        """The one spelling of a value, so that "042" and 42 have the same key."""
        if hasattr(value, "resolve_expression"):
            raise TypeError(f"a cached read takes a plain value for {name}, not an expression")
        field = self._fields[name]
        if isinstance(value, models.Model) and field.is_relation:
            value = getattr(value, field.target_field.attname)
        return field.to_python(value.value if isinstance(value, enum.Enum) else value)

    def _is_exact(self, field: Any) -> bool:
        """Whether the database finds a value only under the spelling that its key has."""
        if field and field.is_relation:
            return self._is_exact(field.target_field)
        if field is None or hasattr(field, "from_db_value"):
            return False
        if isinstance(field, (models.CharField, models.TextField)):
            db = connections[self.using]
            is_loose = "citext" in (field.db_type(db) or "") or field.db_collation not in (
                None,
                "C",
            )
            if db.vendor == "mysql":
                return (field.db_collation or "").endswith(("0900_bin", "nopad_bin"))
            return not is_loose
        return isinstance(field, (models.IntegerField, models.UUIDField))

    def _dump(self, instance: M) -> Row:
        row = {name: instance.__dict__[name] for name in self._fields}
        for name, value in row.items():
            is_plain = value is None or type(value) in (int, bool)
            if not is_plain and not (type(value) is float and math.isfinite(value)):
                field = self._fields[name]
                row[name] = field.value_to_string(instance)
                is_custom = hasattr(field, "from_db_value")
                if is_custom and type(field.to_python(row[name])) is not type(value):
                    raise ImproperlyConfigured(
                        f"{self.model._meta.label}.{name} can't be cached: "
                        "its to_python must undo its value_to_string"
                    )
        return row

    def _instance(self, row: Row) -> M:
        # A field that is newer than the entry is deferred, and so read on first use.
        names = [name for name in self._fields if name in row]
        values = [None if row[n] is None else self._fields[n].to_python(row[n]) for n in names]
        values = [bytes(value) if type(value) is memoryview else value for value in values]
        return self.model.from_db(router.db_for_write(self.model), names, values)


_NOT_EXACT = "can't be part of a key: it must be an integer, a UUID, or text that compares exactly"


def _typed(field: Any) -> Any:
    """The field that knows how to convert this one's values."""
    if not field.generated:
        return field
    typed = field.output_field.clone()
    typed.set_attributes_from_name(field.attname)
    typed.column = field.column
    return typed
