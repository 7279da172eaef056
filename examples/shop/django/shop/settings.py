"""Settings, from the environment's DATABASE_URL and REDIS_URL."""

import os
import secrets

from psycopg.conninfo import conninfo_to_dict

SECRET_KEY = secrets.token_hex()  # the shop signs nothing
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "shop.urls"
INSTALLED_APPS = [
    "cacheguard.django",
    "shop",
]

_database = conninfo_to_dict(os.environ["DATABASE_URL"])
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _database.pop("dbname"),
        "OPTIONS": {**_database, "pool": {"min_size": 4, "max_size": 16}},
    }
}

CACHEGUARD = {"redis": os.environ["REDIS_URL"], "prefix": "shop:", "ttl": 60, "absent_ttl": 60}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"django.request": {"level": "ERROR"}},  # not every 404
}
