"""Starts a Redis and a PostgreSQL on loopback, and sets Django up on them."""

import glob
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import django
import psycopg
import pytest
import redis
from django.conf import settings
from django.core.management import call_command
from support import eventually, free_port, running


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    port = free_port()
    server = os.environ.get("REDIS_SERVER") or "redis-server"
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    options += ["--loadmodule", os.environ["CACHEGUARD_MODULE"]]
    with running([server, *options], cwd=tmp_path_factory.mktemp("redis")):
        url = f"redis://127.0.0.1:{port}"
        eventually(redis.Redis.from_url(url).ping, redis.ConnectionError)
        yield url


@pytest.fixture
def client(redis_url):
    with redis.Redis.from_url(redis_url, decode_responses=True) as client:
        client.flushall()
        yield client


@pytest.fixture(scope="session")
def postgres_url():
    """The URL of a server, without a database's name."""
    initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"))
    programs = Path(os.environ.get("POSTGRES_BIN") or Path(initdb).resolve().parent)
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    port = free_port()
    with tempfile.TemporaryDirectory() as data:
        if user:
            shutil.chown(data, user)
        create = [programs / "initdb", "-A", "trust", "-U", "app", "-E", "UTF8", "--no-sync", data]
        subprocess.run(create, user=user, cwd=data, check=True, capture_output=True)
        start = [
            programs / "postgres",
            "-D",
            data,
            "-F",
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "-p",
            str(port),
        ]
        with running(start, stop=signal.SIGINT, user=user, cwd=data):
            url = f"postgres://app@127.0.0.1:{port}"
            eventually(lambda: not psycopg.connect(f"{url}/postgres").close(), psycopg.Error)
            yield url


@pytest.fixture(scope="session")
def django_project(redis_url, postgres_url, tmp_path_factory):
    """On PostgreSQL; or with TEST_DATABASE=sqlite on SQLite, which stands for other databases."""
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": "app"}
    database |= {"HOST": "127.0.0.1", "PORT": postgres_url.rpartition(":")[2]}
    if os.environ.get("TEST_DATABASE") == "sqlite":
        path = tmp_path_factory.mktemp("sqlite") / "db"
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": path}
    settings.configure(
        DATABASES={"default": database},
        INSTALLED_APPS=["cacheguard.django", "store"],
        CACHEGUARD={"redis": redis_url, "prefix": "t:", "ttl": 1000, "absent_ttl": 1000},
        DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
    )
    django.setup()
    call_command("migrate", run_syncdb=True, verbosity=0)
