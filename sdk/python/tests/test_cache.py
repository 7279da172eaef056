"""What only the Python library has. The conformance suite in tests/languages covers the rest."""

import asyncio
import os
import pickle
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import redis.asyncio
from support import eventually

from cacheguard import AsyncCache, BusyError, Cache, Guard, LockLostError, OwnKeyError


def test_the_decorator_makes_one_key_of_any_spelling_of_a_call(client):
    calls = []

    @Cache(client).cached("page:{name}:{size}")
    def page(name, size=10):
        calls.append((name, size))
        return name, size

    assert page("{size}") == page(size=10, name="{size}") == ["{size}", 10]
    assert page("a", 5) == ["a", 5]
    assert calls == [("{size}", 10), ("a", 5)]


def test_many_tasks_share_a_small_pool(client, redis_url):
    async def main():
        async with redis.asyncio.from_url(redis_url, max_connections=4) as pool:

            @AsyncCache(pool, wait=60).cached(lambda n: f"square:{n}")
            async def square(n):
                calls.append(n)
                return n * n

            return await asyncio.gather(*(square(n % 50) for n in range(200)))

    calls = []
    assert asyncio.run(main()) == [(n % 50) ** 2 for n in range(200)]
    assert sorted(calls) == list(range(50))
    assert client.dbsize() == 50


def test_a_read_that_is_cancelled_at_any_step_strands_no_lease(client, redis_url):
    async def main():
        async with redis.asyncio.from_url(redis_url) as pool:
            cache = AsyncCache(pool, lease=1000, wait=30)
            for steps in range(40):
                key = str(steps)
                read = asyncio.create_task(cache.get_or_load(key, asyncio.Event().wait))
                for _ in range(steps):
                    await asyncio.sleep(0)
                read.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await read
                assert await cache.get_or_load(key, lambda: asyncio.sleep(0, 1)) == 1

    asyncio.run(main())


def test_a_read_that_will_not_wait_still_gets_a_cached_row(client, redis_url):
    async def main():
        async with redis.asyncio.from_url(redis_url) as pool:
            cache = AsyncCache(pool, wait=0)
            return await asyncio.gather(*(cache.get_or_load("a", pytest.fail) for _ in range(3)))

    client.set("a", 1)
    assert asyncio.run(main()) == [1, 1, 1]


def test_a_write_reads_its_own_rows_and_caches_none_of_them(client):
    cache = Cache(client)
    cache.get_or_load("a", lambda: "old")
    with cache.write():
        assert cache.get_or_load("a", lambda: "mine") == "mine"
        assert cache.get_or_load_many(["b"], lambda keys: {"b": 1}) == {"b": 1}
    assert cache.get_or_load("a", pytest.fail) == "old"
    assert client.keys() == ["a"]


def test_a_write_purges_last_whichever_was_named_first(client, monkeypatch):
    cache, sent = Cache(client), []
    with cache.write("a", tags=["x"]):
        cache.invalidate(tags=["y"])
        cache.invalidate("b")
        cache.invalidate(tags=["z"])
        monkeypatch.setattr(client, "execute_command", lambda *words, **_: sent.append(words[1]))
    assert sent == ["b", "a", "x", "y", "z"]


def test_a_write_inside_another_invalidates_again_after_the_outer_one(client, redis_url):
    async def main():
        async with redis.asyncio.from_url(redis_url) as pool:
            cache = AsyncCache(pool)
            async with cache.write():
                async with cache.write("a"):
                    pass
                client.execute_command("CACHE.SET", "a", '"old"')
                later = asyncio.create_task(read_later(cache))
            ended.set()
            return await later

    async def read_later(cache):
        await ended.wait()
        return await cache.get_or_load("a", lambda: asyncio.sleep(0, "new"))

    ended = asyncio.Event()
    assert asyncio.run(main()) == "new"
    assert client.execute_command("CACHE.GET", "a")[1] == '"new"'


def test_a_binary_codec_works_with_decoded_replies(client):
    cache = Cache(client, codec=pickle)
    assert cache.get_or_load("a", lambda: {b"\xff"}) == {b"\xff"}
    assert cache.get_or_load_many(["a", "b"], lambda keys: {}) == {"a": {b"\xff"}}


def test_loaders_that_read_each_other_fail_at_once(client):
    cache, both_loading = Cache(client, wait=1000), threading.Barrier(2)

    def read(key, other):
        def load():
            both_loading.wait()
            return cache.get_or_load(other, lambda: 1)

        return cache.get_or_load(key, load)

    with ThreadPoolExecutor() as pool:
        reads = [pool.submit(read, *keys) for keys in ("ab", "ba")]
        assert OwnKeyError in [type(read.exception(60)) for read in reads]


def test_a_forked_child_does_not_wait_for_its_parents_threads(client):
    cache, finish = Cache(client), threading.Event()
    with ThreadPoolExecutor() as pool:
        pool.submit(cache.get_or_load, "a", finish.wait)
        eventually(lambda: client.exists("a"))
        client.delete("a")
        if (child := os.fork()) == 0:
            try:
                os._exit(cache.get_or_load("a", lambda: 7))
            finally:
                os._exit(1)
        status = os.waitpid(child, 0)[1]
        finish.set()
    assert os.waitstatus_to_exitcode(status) == 7


def test_only_the_applications_own_commands_get_the_clients_retries(monkeypatch):
    class Counting(redis.backoff.NoBackoff):
        def compute(self, failures):
            retries.append(failures)
            return 0

    monkeypatch.setattr("cacheguard._connection.PROBE_FOR", 0)
    retries = []
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        retry = redis.retry.Retry(Counting(), 3)
        client = redis.Redis(host="127.0.0.1", port=closed.getsockname()[1], retry=retry)
        assert Cache(client).get_or_load("a", lambda: 1) == 1
        assert retries == []
        with pytest.raises(redis.ConnectionError):
            client.get("a")
        assert retries == [1, 2, 3]


def test_lock_modes_and_loss(client):
    cache = Cache(client)
    for mode, other in [({"shared": True}, {}), ({"permits": 2}, {"permits": 2})]:
        with cache.lock("a", **mode), cache.lock("a", wait=0, **mode):  # noqa: SIM117
            with pytest.raises(BusyError), cache.lock("a", wait=0, **other):
                pass
    with pytest.raises(LockLostError), cache.lock("a"):
        client.delete("a")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda cache: cache.get_or_load("a", int, tll=5), "unknown options: tll"),
        (lambda cache: cache.get_or_load("a", int, ttl=0), "ttl must be a positive"),
        (lambda cache: cache.get_or_load("a", int, tags="team"), "not one string"),
        (lambda cache: cache.get_or_load("a", int, tags=lambda row: "team"), "not one string"),
        (lambda cache: cache.get_or_load("a", int, guard=Guard("g", "user:{}")), "doesn't match"),
        (lambda cache: cache.get_or_load("a", object), "not JSON serializable"),
        (lambda cache: cache.get_or_load("a", lambda: asyncio.sleep(0)), "needs an AsyncCache"),
        (lambda cache: cache.get_or_load_many(["a"], lambda keys: {1: 1}), "from cache keys"),
        (lambda cache: cache.get_or_load_many(["a"], lambda keys: {"b": 1}), "from cache keys"),
        (lambda cache: cache.cached("page:{a}")(lambda a, user: a), "exactly the arguments"),
        (lambda cache: AsyncCache(cache.client), "redis.asyncio"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_entry(client, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(Cache(client))
    assert client.keys() == []
