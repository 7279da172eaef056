"""Turns the conformance suite's lines into calls of the library. See tests/languages/README.md."""

import asyncio
import concurrent.futures
import itertools
import json
import os
import sys
import threading
from typing import Any

import redis
import redis.asyncio

from cacheguard import AsyncCache, BusyError, Cache, Guard

Line = dict[str, Any]

stdout = threading.Lock()
ask_numbers = itertools.count(1)
asks: dict[int, concurrent.futures.Future[Line]] = {}


def say(**line: Any) -> None:
    with stdout:
        print(json.dumps(line), flush=True)


def ask(request: Line, **fields: Any) -> concurrent.futures.Future[Line]:
    number = next(ask_numbers)
    answer = asks[number] = concurrent.futures.Future()
    answer.set_running_or_notify_cancel()
    say(id=request["id"], ask=number, **fields)
    return answer


def connect(clients: Any, request: Line) -> Any:
    """Make a client from `redis` or `redis.asyncio`."""
    settings = {"protocol": request["resp"], "decode_responses": request["decode"]}
    addresses = [("127.0.0.1", port) for port in request["ports"]]
    if request["mode"] == "sentinel":
        return clients.Sentinel(addresses).master_for("main", **settings)
    if request["mode"] == "cluster":
        nodes = [clients.cluster.ClusterNode(*address) for address in addresses]
        return clients.RedisCluster(startup_nodes=nodes, **settings)
    return clients.Redis(host="127.0.0.1", port=request["ports"][0], **settings)


def cache_options(request: Line) -> Line:
    guard = request["guard"]
    return {
        "prefix": request["prefix"],
        "ttl": request["lifetime_ms"] / 1000,
        "absent_ttl": request["absent_ms"] / 1000,
        "stale": request["stale_ms"] / 1000,
        "lease": request["lease_ms"] / 1000,
        "wait": request["wait_ms"] / 1000,
        "guard": Guard(guard, "{}", sharded=request["sharded"]) if guard else None,
        "budget": ("db", request["budget"]) if request["budget"] else None,
        "max_loads": request["max_loads"],
    }


def lock_options(request: Line) -> Line:
    return {
        "ttl": request["ttl_ms"] / 1000,
        "wait": request["wait_ms"] / 1000,
        "on_lost": lambda: say(id=request["id"], lost=True),
    }


def read_tags(request: Line) -> Any:
    return request["tags"] or (lambda row: row.get("tags", []) if isinstance(row, dict) else [])


class Threaded:
    cache: Cache | None = None

    def start(self, request: Line) -> None:
        threading.Thread(target=self.serve, args=(request,), daemon=True).start()

    def serve(self, request: Line) -> None:
        try:
            say(id=request["id"], ok=self.handle(request))
        except Exception as error:
            say(id=request["id"], error=str(error))

    def handle(self, request: Line) -> Any:
        if request["op"] == "open":
            if self.cache:
                self.cache.client.close()
            self.cache = Cache(connect(redis, request), **cache_options(request))
            return None
        cache = self.cache
        assert cache

        def load(keys: list[str]) -> Any:
            answer = ask(request, keys=keys).result()
            if "get" in answer:
                return {keys[0]: self.handle(request | {"key": answer["get"]})}
            return answer["rows"]

        match request:
            case {"op": "get", "key": key}:
                return cache.get_or_load(key, lambda: load([key]).get(key), tags=read_tags(request))
            case {"op": "batch", "keys": keys}:
                rows = cache.get_or_load_many(keys, load, tags=read_tags(request))
                return [rows.get(key) for key in keys]
            case {"op": "write", "key": key, "tags": tags}:
                with cache.write(key, tags=tags):
                    ask(request).result()
            case {"op": "invalidate", "key": key}:
                cache.invalidate(key)
            case {"op": "purge", "tag": tag}:
                cache.invalidate(tags=[tag])
            case {"op": "next", "key": key}:
                return cache.next(key)
            case {"op": "lock", "key": key}:
                try:
                    with cache.lock(key, **lock_options(request)) as lock:
                        ask(request, fence=str(lock.fence)).result()
                except BusyError:
                    return False
        return True


class Asyncio:
    cache: AsyncCache | None = None

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.tasks: dict[int, asyncio.Task[Any] | None] = {}
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    def start(self, request: Line) -> None:
        asyncio.run_coroutine_threadsafe(self.serve(request), self.loop)

    async def serve(self, request: Line) -> None:
        self.tasks[request["id"]] = asyncio.current_task()
        try:
            say(id=request["id"], ok=await self.handle(request))
        except (Exception, asyncio.CancelledError) as error:
            say(id=request["id"], error=str(error) or repr(error))
        finally:
            del self.tasks[request["id"]]

    async def handle(self, request: Line) -> Any:
        if request["op"] == "open":
            if self.cache:
                await self.cache.client.aclose()
            self.cache = AsyncCache(connect(redis.asyncio, request), **cache_options(request))
            return None
        cache = self.cache
        assert cache

        async def load(keys: list[str]) -> Any:
            answer = await asyncio.wrap_future(ask(request, keys=keys))
            if "get" in answer:
                return {keys[0]: await self.handle(request | {"key": answer["get"]})}
            return answer["rows"]

        async def load_one() -> Any:
            return (await load([request["key"]])).get(request["key"])

        match request:
            case {"op": "get", "key": key}:
                return await cache.get_or_load(key, load_one, tags=read_tags(request))
            case {"op": "batch", "keys": keys}:
                rows = await cache.get_or_load_many(keys, load, tags=read_tags(request))
                return [rows.get(key) for key in keys]
            case {"op": "write", "key": key, "tags": tags}:
                async with cache.write(key, tags=tags):
                    await asyncio.wrap_future(ask(request))
            case {"op": "invalidate", "key": key}:
                await cache.invalidate(key)
            case {"op": "purge", "tag": tag}:
                await cache.invalidate(tags=[tag])
            case {"op": "next", "key": key}:
                return await cache.next(key)
            case {"op": "cancel", "target": target}:
                if task := self.tasks.get(target):
                    task.cancel()
            case {"op": "lock", "key": key}:
                try:
                    async with cache.lock(key, **lock_options(request)) as lock:
                        await asyncio.wrap_future(ask(request, fence=str(lock.fence)))
                except BusyError:
                    return False
        return True


def main() -> None:
    program = Asyncio() if sys.argv[1] == "asyncio" else Threaded()
    for line in map(json.loads, sys.stdin.buffer):
        if "op" in line:
            program.start(line)
        elif "error" in line:
            asks.pop(line["answer"]).set_exception(RuntimeError(line["error"]))
        else:
            asks.pop(line["answer"]).set_result(line)
    os._exit(0)  # without waiting for requests that the suite has left unanswered


if __name__ == "__main__":
    main()
