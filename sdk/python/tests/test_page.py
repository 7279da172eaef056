"""Runs the README's snippets and its install commands."""

import asyncio
import os
import re
import shutil
import subprocess
import sys

import pytest
from support import PACKAGE

PLAIN, DJANGO = (
    re.findall(r"```python\n(.*?)```", part, re.DOTALL)
    for part in (PACKAGE / "README.md").read_text().split("\n## Django\n")
)


def python(program, *snippets, **options):
    """Run snippets as one program, and return what it prints."""
    command = [program, "-c", "\n".join(snippets)]
    return subprocess.check_output(command, text=True, **options).strip()


def test_the_snippets(client, redis_url):
    table, fences = {id: {"id": id, "name": f"User {id}"} for id in (1, 42)}, []
    page = {
        "REDIS_URL": redis_url,
        "select_user": table.get,
        "select_users": lambda ids: [table[id] for id in ids if id in table],
        "fetch_user": lambda id: asyncio.to_thread(table.get, id),
        "save_user": lambda id, name: table.update({id: {"id": id, "name": name}}),
        "send_invoices": lambda fence: fences.append(fence),
    }
    exec("\n".join(PLAIN), page)
    assert page["user"] == asyncio.run(page["main"]()) == table[42]
    assert page["users"] == {"user:1": table[1]}
    assert page["get_user"](7) == {"id": 7, "name": "Ada"}
    assert (len(fences), page["number"]) == (1, "ORD1")


def test_the_django_snippets(client, redis_url, tmp_path):
    before = f"REDIS_URL = {redis_url!r}; INSTALLED_APPS = []"
    setup = """
import django
from django.conf import settings
from django.db import connection, models

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}
settings.configure(
    INSTALLED_APPS=INSTALLED_APPS, CACHEGUARD=CACHEGUARD, DATABASES={"default": database}
)
django.setup()

class Product(models.Model):
    slug = models.TextField(unique=True)
    category_id = models.IntegerField()
    price = models.IntegerField()

    class Meta:
        app_label, db_table = "shop", "product"

with connection.schema_editor() as editor:
    editor.create_model(Product)
Product.objects.create(slug="hat", category_id=7, price=10)
Product.objects.create(slug="cap", category_id=7, price=30)
"""
    report = "print(same.slug, list(cart), [product.slug for product in page], mean)"
    printed = python(sys.executable, before, DJANGO[0], setup, *DJANGO[1:], report, cwd=tmp_path)
    assert printed == "hat [1, 2] ['cap', 'hat'] {'price__avg': 20.0}"
    assert client.exists("shop:product:1", "shop:product.slug:hat") == 2


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_package_installs_elsewhere_and_reads(client, redis_url, tmp_path, source):
    def run(*command):
        subprocess.run(command, cwd=tmp_path, check=True)

    copy = tmp_path / "checkout/sdk/python"
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build"))
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", copy)
        [package] = tmp_path.glob("dist/*.whl")
    else:
        git = ("git", "-C", "checkout", "-c", "user.name=test", "-c", "user.email=test@localhost")
        for words in (["init"], ["add", "."], ["commit", "-m", "A checkout"]):
            run(*git, *words)
        package = f"git+file://{tmp_path}/checkout#subdirectory=sdk/python"
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    program = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "pip", "--python", program, "install", "--no-compile", package)
    shutil.rmtree(copy)

    before = f"REDIS_URL = {redis_url!r}; select_user = lambda id: [id]"
    assert python(program, before, PLAIN[0], "print(user)", cwd=tmp_path) == "[42]"
    [installed] = tmp_path.glob("env/lib/*/site-packages/cacheguard")
    assert {"py.typed", "django"} <= set(os.listdir(installed))
