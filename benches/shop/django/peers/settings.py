"""The shop's settings, with the cache that the environment's PEER names."""

import os

from shop.settings import *  # noqa: F403

INSTALLED_APPS = ["peers"]

if os.environ["PEER"] == "cacheops":
    INSTALLED_APPS += ["cacheops"]
    ROOT_URLCONF = "peers.with_cacheops"
    CACHEOPS_REDIS = os.environ["REDIS_URL"]
    CACHEOPS = {"peers.product": {"ops": ("get", "fetch"), "timeout": 60, "lock": True}}
else:
    ROOT_URLCONF = "peers.with_redis_cache"
    CACHES = {
        "default": {
            "BACKEND": "django.core.cache.backends.redis.RedisCache",
            "LOCATION": os.environ["REDIS_URL"],
            "TIMEOUT": 60,
        }
    }
