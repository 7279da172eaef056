<?php

// The cacheguard read and write recipe for phpredis.

declare(strict_types=1);

namespace Example;

use Closure;
use LogicException;
use Redis;
use RedisCluster;
use RedisClusterException;
use RedisException;
use RuntimeException;
use Throwable;

/** The rows of one table, cached as JSON under `$prefix . $id`. */
final class Cache
{
    // The longest single wait. Keep it below the client's read timeout.
    private const WAIT_MS = 2000;
    private const BACKOFF_MS = 1000;
    private const REDIRECTIONS = 20;
    // The code of an exception that says that Redis is out of reach or full.
    private const UNAVAILABLE = 503;

    /**
     * @param Closure(): bool $inTransaction such as `$pdo->inTransaction(...)`
     * @param ?string $guard the filter that holds every id
     * @param int $leaseMs longer than a load takes, since nothing renews it
     */
    public function __construct(
        private readonly Redis|RedisCluster $redis,
        private readonly Closure $inTransaction,
        private readonly string $prefix,
        private readonly ?string $guard = null,
        private readonly int $lifetimeMs = 300_000,
        private readonly int $absentMs = 60_000,
        private readonly int $staleMs = 0,
        private readonly int $leaseMs = 3000,
        private readonly int $waitMs = 10_000,
    ) {
    }

    /**
     * Returns the row as `json_decode` gives it, or null if there is none. One caller at a time loads it.
     *
     * @param callable(): mixed $load gives the row, or null
     * @param list<string>|Closure(mixed): list<string> $tags or a function of the row
     */
    public function read(string $id, callable $load, array|Closure $tags = []): mixed
    {
        // A transaction must see its own writes, and nobody else may before the commit.
        [$status, $json, $token] = ($this->inTransaction)() ? ['bypass', null, 0] : $this->lookUp($id);
        return self::decode(match ($status) {
            'hit', 'stale' => $json,
            'absent', 'blocked' => null,
            'bypass' => self::encode($load()),
            'load' => $this->fill($id, $token, $load, $tags, null),
            'refresh' => $this->fill($id, $token, $load, $tags, $json),
            default => throw new RuntimeException("unknown cache status: $status"),
        });
    }

    /**
     * Commits a new or changed row, and drops what was cached of it or under these tags.
     *
     * @param callable(): void $commit the whole transaction
     * @param list<string> $tags
     */
    public function write(string $id, callable $commit, array $tags = []): void
    {
        $this->refuseInTransaction();
        $this->addToGuard($id);
        try {
            $commit();
        } finally {
            // A rebuild since the first add may have missed the row.
            try {
                $this->addToGuard($id);
            } finally {
                // A commit that reports an error may still have happened.
                $this->invalidate($id);
                array_map($this->purge(...), $tags);
            }
        }
    }

    public function invalidate(string $id): void
    {
        $this->refuseInTransaction();
        $this->call('CACHE.INVALIDATE', $this->prefix . $id);
    }

    public function purge(string $tag): void
    {
        $this->refuseInTransaction();
        $this->call('CACHE.PURGE', $tag);
    }

    /** @return array{string, mixed, int} a read that isn't `busy`; `bypass` if Redis is unavailable */
    private function lookUp(string $id): array
    {
        $key = $this->prefix . $id;
        // A cluster keeps the guard in another slot than the key, so it is asked apart.
        $askApart = $this->guard !== null && $this->redis instanceof RedisCluster;
        $gate = $this->guard === null || $askApart ? [] : ['GUARD', $this->redis->_prefix($this->guard), $id];
        $deadline = microtime(true) + $this->waitMs / 1000;
        try {
            do {
                $waitMs = (int) max(0, min(self::WAIT_MS, ($deadline - microtime(true)) * 1000));
                $read = $this->call('CACHE.LOCKGET', $key, 'LEASE', $this->leaseMs, 'WAIT', $waitMs, ...$gate);
                [$status, , $number] = $read;
                if ($status === 'load' && $askApart && $this->call('GUARD.CHECK', $this->guard, $id) === 'blocked') {
                    $this->report('CACHE.ABORT', $key, $number);
                    return ['blocked', null, 0];
                }
                if ($status !== 'busy') {
                    return $read;
                }
                usleep(min($number, $waitMs) * 1000);
            } while ($waitMs > 0);
        } catch (RuntimeException $error) {
            if ($error->getCode() !== self::UNAVAILABLE) {
                throw $error;
            }
            self::warn('reading past the cache', $error);
            return ['bypass', null, 0];
        }
        throw new RuntimeException("$key is still being loaded");
    }

    /**
     * Loads and stores a row, and returns its JSON. `$old` stands in for it if the load fails.
     *
     * @param callable(): mixed $load
     * @param list<string>|Closure(mixed): list<string> $tags
     */
    private function fill(string $id, int $token, callable $load, array|Closure $tags, ?string $old): ?string
    {
        $key = $this->prefix . $id;
        try {
            $row = $load();
            $json = self::encode($row);
            $tags = array_map($this->redis->_prefix(...), is_array($tags) ? $tags : $tags($row));
        } catch (Throwable $error) {
            $this->report('CACHE.ABORT', $key, $token, ...($old === null ? [] : ['BACKOFF', self::BACKOFF_MS]));
            if ($old === null) {
                throw $error;
            }
            self::warn('a refresh failed', $error);
            return $old;
        }
        $tagging = $tags === [] ? [] : ['TAGS', count($tags), ...$tags];
        $lifetime = ['PX', $this->lifetimeMs, 'STALE', $this->staleMs];
        $reported = $json === null
            ? $this->report('CACHE.ABSENT', $key, $token, 'PX', $this->absentMs, ...$tagging)
            : $this->report('CACHE.FILL', $key, $token, $json, ...$lifetime, ...$tagging);
        if (!$reported) {
            $this->report('CACHE.ABORT', $key, $token);
        }
        return $json;
    }

    private function addToGuard(string $id): void
    {
        if ($this->guard !== null) {
            $this->call('GUARD.ADD', $this->guard, $id);
        }
    }

    private function refuseInTransaction(): void
    {
        if (($this->inTransaction)()) {
            throw new LogicException('a transaction is open, so readers would cache the old row again');
        }
    }

    /** Ends a lease. A failure is only logged, since the caller has its answer. */
    private function report(string $name, string $key, string|int ...$args): bool
    {
        try {
            $this->call($name, $key, ...$args);
            return true;
        } catch (RuntimeException $error) {
            self::warn("$name failed", $error);
            return false;
        }
    }

    /** rawCommand leaves OPT_PREFIX off its arguments, and throws for only some errors. */
    private function call(string $name, string $key, string|int ...$args): mixed
    {
        try {
            $this->redis->clearLastError();
            $reply = $this->send($key, [$name, $this->redis->_prefix($key), ...$args]);
            if ($reply !== false) {
                return $reply;
            }
            $message = $this->redis->getLastError() ?? 'no reply';
        } catch (RedisException | RedisClusterException $error) {
            $message = $error->getMessage();
        }
        // The server's errors start with a code. Any other message is about the connection.
        $refused = preg_match('/^(?!OOM|LOADING|READONLY|CLUSTERDOWN|MASTERDOWN)[A-Z]{3,} /', $message);
        throw new RuntimeException($message, $refused ? 0 : self::UNAVAILABLE);
    }

    /** @param list<string|int> $words */
    private function send(string $key, array $words): mixed
    {
        if ($this->redis instanceof Redis) {
            return $this->redis->rawCommand(...$words);
        }
        for ($tries = 0; $tries < self::REDIRECTIONS; $tries++) {
            try {
                return $this->redis->rawCommand($key, ...$words);
            } catch (RedisClusterException) {
                // rawCommand follows no redirection. A built-in command does, and once the slot
                // has moved it updates the map. If the node is down, it throws.
                usleep($tries * 10_000);
                $this->redis->exists($key);
            }
        }
        return $this->redis->rawCommand($key, ...$words);
    }

    private static function encode(mixed $row): ?string
    {
        return $row === null ? null : json_encode($row, JSON_THROW_ON_ERROR | JSON_PRESERVE_ZERO_FRACTION);
    }

    private static function decode(?string $json): mixed
    {
        return json_decode($json ?? 'null', flags: JSON_THROW_ON_ERROR | JSON_BIGINT_AS_STRING);
    }

    /** The message is quoted, so that it stays one line of the log. */
    private static function warn(string $what, Throwable $error): void
    {
        error_log("cacheguard: $what: " . json_encode($error->getMessage(), JSON_INVALID_UTF8_SUBSTITUTE));
    }
}
