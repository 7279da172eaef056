<?php

// A directory of files stands in for a table.

declare(strict_types=1);

use Example\Cache;

require __DIR__ . '/Cache.php';

// PHP only warns when a file can't be read or written.
set_error_handler(fn (int $level, string $message): bool => throw new ErrorException($message));

$host = getenv('REDIS_HOST') ?: '127.0.0.1';
$port = (int) (getenv('REDIS_PORT') ?: 6379);
if (getenv('REDIS_CLUSTER')) {
    $redis = new RedisCluster(null, ["$host:$port"]);
} else {
    $redis = new Redis();
    $redis->connect($host, $port);
}
$redis->setOption(Redis::OPT_PREFIX, 'app:');
$users = new Cache($redis, 'user:', 'users');

[, $action, $id, $name] = array_pad($argv, 4, '');
$path = (getenv('USERS_DIR') ?: '.') . "/$id";

$selectUser = function () use ($id, $path): ?string {
    fwrite(STDERR, "loading $id\n");
    return file_exists($path) ? (string) file_get_contents($path) : null;
};

$saveUser = function () use ($name, $path): void {
    $draft = $path . '.' . getmypid();
    file_put_contents($draft, $name);
    rename($draft, $path);
};

if ($action === 'get' && ctype_digit($id)) {
    echo $users->read($id, $selectUser) ?? 'not found', "\n";
} elseif ($action === 'put' && ctype_digit($id) && $argc === 4) {
    $users->write($id, $saveUser);
} else {
    fwrite(STDERR, "Usage: main.php get ID | put ID NAME\n");
    exit(1);
}
