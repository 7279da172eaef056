"""Installs the hooks that see writes, and checks the settings."""

from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.db import connections

from . import _hooks
from ._model import registry


class CacheguardConfig(AppConfig):
    name = "cacheguard.django"
    label = "cacheguard"

    def ready(self) -> None:
        for cached in registry.values():
            cached.watched  # noqa: B018 (fails now if a field won't do)
        _hooks.install()
        checks.register(check_settings, checks.Tags.caches)


def check_settings(**kwargs: Any) -> list[checks.CheckMessage]:
    return [
        checks.Warning(
            f"{alias!r} has ATOMIC_REQUESTS, and reads in a transaction skip the cache.",
            hint="Mark the views that only read with @transaction.non_atomic_requests.",
            id="cacheguard.W001",
        )
        for alias in sorted({cached.using for cached in registry.values()})
        if connections[alias].settings_dict["ATOMIC_REQUESTS"]
    ]
