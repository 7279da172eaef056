"""Cached reads of Django models, which every write through Django keeps right.

Add "cacheguard.django" to INSTALLED_APPS, set CACHEGUARD, and `register` models in models.py.
"""

from ._cache import get_cache, get_or_load, invalidate
from ._model import CachedModel, register

__all__ = ["CachedModel", "get_cache", "get_or_load", "invalidate", "register"]
