"""Usage: main.py get ID | put ID NAME. A directory of files stands in for a table."""

import os
import sys
from pathlib import Path

from redis import Redis, RedisCluster

from cache import Cache

TABLE = Path(os.environ.get("USERS_DIR", "."))


def select_user(user_id: str) -> bytes | None:
    print("loading", user_id, file=sys.stderr)
    try:
        return (TABLE / user_id).read_bytes()
    except FileNotFoundError:
        return None


def save_user(user_id: str, name: str) -> None:
    draft = TABLE / f"{user_id}.{os.getpid()}"
    draft.write_bytes(name.encode())
    draft.replace(TABLE / user_id)


def connect() -> Redis | RedisCluster:
    host = os.environ.get("REDIS_HOST", "127.0.0.1")
    port = int(os.environ.get("REDIS_PORT", "6379"))
    if os.environ.get("REDIS_CLUSTER"):
        return RedisCluster(host, port)
    return Redis(host, port)


def main() -> None:
    users = Cache(connect(), prefix="app:user:", guard="app:users")
    match sys.argv[1:]:
        case ["get", user_id] if user_id.isdecimal():
            row = users.read(user_id, lambda: select_user(user_id))
            print("not found" if row is None else row.decode())
        case ["put", user_id, name] if user_id.isdecimal():
            users.write(user_id, lambda: save_user(user_id, name))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
