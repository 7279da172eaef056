"""Sends commands through the application's redis-py client, and knows which servers are down."""

import random
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import redis
import redis.asyncio
from redis import exceptions

from ._errors import log
from ._options import millis
from ._retry import exempt_library_calls, is_library_call
from ._runtime import Runtime

Command = tuple[Any, ...]  # the second word is the key that routes it

ERRORS = (exceptions.RedisError, exceptions.RedisClusterException)
_UNREACHABLE = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ClusterError,
    exceptions.RedisClusterException,
)
_DENIED = (exceptions.AuthenticationError, exceptions.AuthorizationError)
_REFUSING = (exceptions.OutOfMemoryError, exceptions.ReadOnlyError, exceptions.TryAgainError)
_REFUSING_CODES = ("BUSY ", "MISCONF ", "NOREPLICAS ", "UNBLOCKED ")

POOL_WAIT = 5.0
PROBE_EVERY = 0.1
PROBE_FOR = 60.0
LONGEST_PARK = 30.0


def is_outage(error: object) -> bool:
    """Whether Redis is down or full, as opposed to the request being wrong."""
    if isinstance(error, _UNREACHABLE + _REFUSING):
        return not isinstance(error, _DENIED)
    return isinstance(error, exceptions.ResponseError) and str(error).startswith(_REFUSING_CODES)


class Connection:
    def __init__(self, client: Any, runtime: Runtime) -> None:
        self.runtime = runtime
        self.is_cluster = isinstance(client, (redis.RedisCluster, redis.asyncio.RedisCluster))
        self.down: set[str] = set()
        self._client = client
        self._parked: set[object] = set()

        if not self.is_cluster:  # which never retries a command that names its node
            exempt_library_calls(client)
        settings = client.get_connection_kwargs()
        self._decodes = settings.get("decode_responses")
        pool = getattr(client, "connection_pool", None)
        size = getattr(pool, "max_connections", None) or settings.get("max_connections") or 100
        is_shared = any(
            getattr(client, flag + "single_connection_client", False) for flag in ("", "_")
        )
        # Waiters leave half of the pool for the fills that they wait for, and for the application.
        self._max_parked = 0 if is_shared else size // 2
        # A wait must end well before the socket's timeout, which is 5 s by default.
        timeout = settings.get("socket_timeout", 5)
        self._longest_park = min(timeout * 0.8 - 0.2, LONGEST_PARK) if timeout else LONGEST_PARK

    async def send(self, command: Command) -> Any:
        """Send one command. The reply's strings are bytes, whatever `decode_responses` says."""
        deadline = None
        while True:
            outside = is_library_call.set(True)
            try:
                if self.is_cluster:
                    # Left to route a module's command, redis-py first asks COMMAND GETKEYS.
                    node = await self._node(command[1])
                    reply = self._client.execute_command(
                        *command, NEVER_DECODE=True, target_nodes=node
                    )
                elif self._decodes:
                    reply = self._client.execute_command(*command, NEVER_DECODE=True)
                else:  # any option costs a hit some time
                    reply = self._client.execute_command(*command)
                return await reply if self.runtime.is_async else reply
            except exceptions.MaxConnectionsError:
                deadline = deadline or time.monotonic() + POOL_WAIT
                if time.monotonic() > deadline:
                    raise
                await self.runtime.sleep(random.uniform(0.001, 0.02))
            except ERRORS as error:
                await self._failed(command[1], error)
                raise
            finally:
                is_library_call.reset(outside)

    async def send_all(self, commands: Sequence[Command]) -> list[Any]:
        """Send commands in one trip to each server. An error takes the place of its reply."""
        by_server = defaultdict(list)
        for index, command in enumerate(commands):
            by_server[self._server(command[1])].append(index)
        replies: dict[int, Any] = {}
        for indexes in by_server.values():
            try:
                batch = await self._pipeline([commands[index] for index in indexes])
            except ERRORS as error:
                batch = [error] * len(indexes)
            replies.update(zip(indexes, batch, strict=True))
        return [replies[index] for index in range(len(commands))]

    async def park(self, command: Command, seconds: float) -> Any:
        """Send a command with WAIT, or without if the pool has no connection to spare."""
        seconds = min(seconds, self._longest_park)
        if seconds <= 0 or len(self._parked) >= self._max_parked:
            return await self.send(command)
        self._parked.add(waiter := object())
        try:
            return await self.send((*command, "WAIT", millis(seconds)))
        finally:
            self._parked.remove(waiter)

    def is_down(self, key: str) -> bool:
        """Whether the key's server is known to be down. Asking it would only cost a timeout."""
        return bool(self.down) and self._server(key) in self.down

    async def _pipeline(self, commands: list[Command]) -> list[Any]:
        if len(commands) == 1:
            return [await self.send(commands[0])]
        key, outside = commands[0][1], is_library_call.set(True)
        try:
            route = {"target_nodes": await self._node(key)} if self.is_cluster else {}
            pipeline = self._client.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command, NEVER_DECODE=True, **route)
            replies: list[Any] = await self.runtime.resolve(pipeline.execute(raise_on_error=False))
        except exceptions.MaxConnectionsError:
            return [(await self.send_all([command]))[0] for command in commands]
        except ERRORS as error:
            await self._failed(key, error)
            raise
        finally:
            is_library_call.reset(outside)
        await self._failed(key, next(filter(is_outage, replies), None))
        return replies

    async def _node(self, key: str) -> Any:
        if self.runtime.is_async:
            await self._client.initialize()
        return self._client.get_node_from_key(key)

    def _server(self, key: str) -> str:
        try:
            return str(self._client.get_node_from_key(key).name) if self.is_cluster else ""
        except ERRORS:
            return ""

    async def _failed(self, key: str, error: object) -> None:
        if isinstance(error, exceptions.ReadOnlyError) and not self.is_cluster:
            # After a failover behind one address, only a new socket leads to the new primary.
            pool = self._client.connection_pool
            await self.runtime.resolve(pool.disconnect(inuse_connections=False))
        elif isinstance(error, _UNREACHABLE) and is_outage(error) and not self.is_down(key):
            log.warning("Redis is out of reach, so reads go to the database: %s", error)
            self.down.add(server := self._server(key))
            self.runtime.spawn(self._probe(server, key))

    async def _probe(self, server: str, key: str) -> None:
        """Find out when a server is back. In a cluster this also refreshes the map of slots."""
        deadline = time.monotonic() + PROBE_FOR
        try:
            while time.monotonic() < deadline:
                try:
                    await self.runtime.resolve(self._client.execute_command("EXISTS", key))
                    return
                except ERRORS as error:
                    if not is_outage(error):
                        return
                await self.runtime.sleep(PROBE_EVERY)
        finally:
            self.down.discard(server)
