<?php

// Lets tests/languages drive Cache.php, one request at a time.

declare(strict_types=1);

use Example\Cache;

require __DIR__ . '/Cache.php';

$inTransaction = false;
$asks = 0;

$receive = fn (): ?stdClass => json_decode(fgets(STDIN) ?: 'null');
$send = fn (array $line): int => print(json_encode($line, JSON_THROW_ON_ERROR) . "\n");

$ask = function (array $line) use (&$asks, $send, $receive): stdClass {
    $send($line + ['ask' => ++$asks]);
    $answer = $receive();
    return isset($answer->error) ? throw new RuntimeException($answer->error) : $answer;
};

$open = function (stdClass $options) use (&$inTransaction): Cache {
    if ($options->mode === 'cluster') {
        $redis = new RedisCluster(null, array_map(fn (int $port): string => "127.0.0.1:$port", $options->ports));
    } else {
        $redis = new Redis();
        $redis->connect('127.0.0.1', $options->ports[0]);
    }
    $redis->setOption(Redis::OPT_PREFIX, $options->prefix);
    return new Cache(
        $redis,
        function () use (&$inTransaction): bool {
            return $inTransaction;
        },
        prefix: '',
        guard: $options->guard ?: null,
        lifetimeMs: $options->lifetime_ms,
        absentMs: $options->absent_ms,
        staleMs: $options->stale_ms,
        leaseMs: $options->lease_ms,
        waitMs: $options->wait_ms,
    );
};

while ($request = $receive()) {
    $line = ['id' => $request->id];
    $inTransaction = $request->in_transaction ?? false;
    try {
        $line['ok'] = match ($request->op) {
            'open' => (bool) $cache = $open($request),
            'get' => $cache->read(
                $request->key,
                fn (): mixed => $ask($line + ['keys' => [$request->key]])->rows->{$request->key} ?? null,
                $request->tags ?: fn (mixed $row): array => $row->tags ?? [],
            ),
            'write' => $cache->write($request->key, fn (): stdClass => $ask($line), $request->tags),
            'invalidate' => $cache->invalidate($request->key),
            'purge' => $cache->purge($request->tag),
        };
    } catch (Exception $error) {
        $line['error'] = $error->getMessage();
    }
    $send($line);
}
