<?php

// The cacheguard read and write recipe for phpredis.

declare(strict_types=1);

namespace Example;

use Redis;
use RedisCluster;
use RuntimeException;
use Throwable;

/** The rows of one table, cached under `$prefix . $id` behind the filter `$guard`. */
final class Cache
{
    private const PATIENCE_SECONDS = 10;
    // Keep this below the client's read timeout.
    private const WAIT_MS = 2000;

    public function __construct(
        private readonly Redis|RedisCluster $redis,
        private readonly string $prefix,
        private readonly string $guard,
    ) {
    }

    /**
     * Returns the row, or null if there is none. One caller at a time loads it.
     *
     * @param callable(): ?string $load
     */
    public function read(string $id, callable $load): ?string
    {
        $key = $this->prefix . $id;
        // A cluster keeps the guard in another slot than the key, so it is asked apart.
        $onCluster = $this->redis instanceof RedisCluster;
        $gate = $onCluster ? [] : ['GUARD', $this->redis->_prefix($this->guard), $id];
        $deadline = microtime(true) + self::PATIENCE_SECONDS;
        while (microtime(true) < $deadline) {
            [$status, $value, $number] = $this->call('CACHE.LOCKGET', $key, 'WAIT', self::WAIT_MS, ...$gate);
            if ($status === 'busy') {
                usleep($number * 1000);
            } elseif ($status === 'load' && $onCluster && $this->isBlocked($id)) {
                $this->call('CACHE.ABORT', $key, $number);
                return null;
            } elseif ($status === 'load' || $status === 'refresh') {
                return $this->fill($key, $number, $load);
            } else {
                // hit and stale carry a value; absent and blocked don't
                return is_string($value) ? $value : null;
            }
        }
        throw new RuntimeException("$key is still being loaded");
    }

    /**
     * Commits a new or changed row, and drops what was cached of it.
     *
     * @param callable(): void $commit
     */
    public function write(string $id, callable $commit): void
    {
        $this->call('GUARD.ADD', $this->guard, $id);
        try {
            $commit();
        } finally {
            // A commit that reports an error may still have happened.
            $this->call('CACHE.INVALIDATE', $this->prefix . $id);
            // A rebuild since the first add may have missed the row.
            $this->call('GUARD.ADD', $this->guard, $id);
        }
    }

    private function isBlocked(string $id): bool
    {
        return $this->call('GUARD.CHECK', $this->guard, $id) === 'blocked';
    }

    /** @param callable(): ?string $load */
    private function fill(string $key, int $token, callable $load): ?string
    {
        try {
            $row = $load();
        } catch (Throwable $error) {
            $this->call('CACHE.ABORT', $key, $token);
            throw $error;
        }
        if ($row === null) {
            $this->call('CACHE.ABSENT', $key, $token);
        } else {
            $this->call('CACHE.FILL', $key, $token, $row);
        }
        return $row;
    }

    /** rawCommand leaves OPT_PREFIX off its arguments, and doesn't throw for most errors. */
    private function call(string $name, string $key, string|int ...$args): mixed
    {
        $this->redis->clearLastError();
        $words = [$name, $this->redis->_prefix($key), ...$args];
        $reply = $this->redis instanceof RedisCluster
            ? $this->redis->rawCommand($key, ...$words)
            : $this->redis->rawCommand(...$words);
        $error = $this->redis->getLastError();
        if ($reply === false && $error !== null) {
            throw new RuntimeException($error);
        }
        return $reply;
    }
}
