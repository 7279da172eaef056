package cacheguard_test

import (
	"cmp"
	"errors"
	"net"
	"os"
	"os/exec"
	"reflect"
	"testing"
	"time"

	"cacheguard"

	"github.com/redis/go-redis/v9"
)

// startServer starts a Redis with the module on loopback, and returns its address.
func startServer(t *testing.T) string {
	module := os.Getenv("CACHEGUARD_MODULE")
	if module == "" {
		t.Fatal("set CACHEGUARD_MODULE to the absolute path of the built module")
	}
	free := must(net.Listen("tcp", "127.0.0.1:0"))
	address := free.Addr().String()
	ok(t, free.Close())
	_, port, _ := net.SplitHostPort(address)
	server := exec.CommandContext(t.Context(), cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server"),
		"--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", t.TempDir(), "--loadmodule", module)
	ok(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	eventually(t, "the server listens", func() bool {
		connection, err := net.Dial("tcp", address)
		return err == nil && connection.Close() == nil
	})
	return address
}

func newCache[K cacheguard.ID, V any](t *testing.T, options redis.Options) (cacheguard.Cache[K, V], *redis.Client) {
	options.Addr = startServer(t)
	rdb := redis.NewClient(&options)
	t.Cleanup(func() { _ = rdb.Close() })
	// These are so long that only the library's own doing ends a lease or a wait.
	return cacheguard.Cache[K, V]{Client: cacheguard.New(rdb, cacheguard.Options{}), Lease: time.Hour, Wait: time.Hour}, rdb
}

// info is a field of CACHE.INFO, or nil.
func info(t *testing.T, rdb *redis.Client, key, field string) any {
	fields, _ := rdb.Do(t.Context(), "CACHE.INFO", key).Val().(map[any]any)
	return fields[field]
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain:", what)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t *testing.T, err error) {
	t.Helper()
	is(t, err, nil)
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}
