// These tests cover what is particular to Go. The suite in tests/languages covers the rest.
package cacheguard_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"cacheguard"

	"github.com/redis/go-redis/v9"
)

func gives[V any](row V) func(context.Context, string) (V, error) {
	return func(context.Context, string) (V, error) { return row, nil }
}

func panics(context.Context, string) (string, error) { panic("a bug") }

func panicOf(work func()) (cause any) {
	defer func() { cause = recover() }()
	work()
	return nil
}

func TestWaysToSayNoSuchRow(t *testing.T) {
	cache, rdb := newCache[string, *int](t, redis.Options{})
	for key, said := range map[string]error{"ours": cacheguard.ErrNotFound, "sql": fmt.Errorf("x: %w", sql.ErrNoRows), "nil": nil} {
		_, err := cache.GetOrLoad(t.Context(), key, func(context.Context, string) (*int, error) { return nil, said })
		is(t, err, cacheguard.ErrNotFound)
		equal(t, info(t, rdb, key, "state"), "absent")
	}
}

func TestAnEmptyListIsNotStoredAsNull(t *testing.T) {
	cache, rdb := newCache[string, any](t, redis.Options{})
	for stored, row := range map[string]any{"[]": []int(nil), "{}": map[string]int(nil), "null": json.RawMessage(nil)} {
		must(cache.GetOrLoad(t.Context(), stored, gives(row)))
		equal(t, must(rdb.Do(t.Context(), "CACHE.GET", stored).Slice())[1], stored)
	}
}

func TestAnIDWithAStringMethodIsWrittenAsANumber(t *testing.T) {
	cache, rdb := newCache[time.Month, int](t, redis.Options{})
	must(cache.GetOrLoad(t.Context(), time.March, func(context.Context, time.Month) (int, error) { return 31, nil }))
	equal(t, info(t, rdb, "3", "state"), "fresh")
}

func TestJSONIsExact(t *testing.T) {
	cache, rdb := newCache[string, any](t, redis.Options{})
	equal(t, must(cache.GetOrLoad(t.Context(), "big", gives[any](1<<53+1))), json.Number("9007199254740993"))
	type tree struct {
		Children []*tree
		Extra    map[string]any
	}
	trees := cacheguard.Cache[string, tree]{Client: cache.Client}
	grown := must(trees.GetOrLoad(t.Context(), "tree", gives(tree{Extra: map[string]any{"n": 1<<53 + 1}})))
	equal(t, grown.Extra["n"], json.Number("9007199254740993"))
	ok(t, rdb.Set(t.Context(), "address", "12 Main Street", 0).Err())
	_, err := cache.GetOrLoad(t.Context(), "address", gives[any](0))
	equal(t, fmt.Sprint(err), `cacheguard: decoding "address": text follows the JSON value`)
}

type xmlCodec struct{}

func (xmlCodec) Marshal(row any) ([]byte, error)      { return xml.Marshal(row) }
func (xmlCodec) Unmarshal(data []byte, row any) error { return xml.Unmarshal(data, row) }

func TestAnotherCodec(t *testing.T) {
	cache, rdb := newCache[string, string](t, redis.Options{})
	cache.Codec = xmlCodec{}
	equal(t, must(cache.GetOrLoad(t.Context(), "k", gives("row"))), "row")
	equal(t, must(rdb.Do(t.Context(), "CACHE.GET", "k").Slice())[1], "<string>row</string>")
}

func TestAPanicReachesTheCallerAndEndsTheLease(t *testing.T) {
	cache, rdb := newCache[string, string](t, redis.Options{})
	equal(t, panicOf(func() { must(cache.GetOrLoad(t.Context(), "k", panics)) }), "a bug")
	equal(t, info(t, rdb, "k", "lease-ms"), nil)
	equal(t, must(cache.GetOrLoad(t.Context(), "k", gives("row"))), "row")
}

func TestAPanicInARefreshSparesTheProcess(t *testing.T) {
	cache, rdb := newCache[string, string](t, redis.Options{})
	must(cache.GetOrLoad(t.Context(), "k", gives("old")))
	ok(t, rdb.Do(t.Context(), "CACHE.INVALIDATE", "k", "STALE", 100_000).Err())
	equal(t, must(cache.GetOrLoad(t.Context(), "k", panics)), "old")
	eventually(t, "the lease ends", func() bool { return info(t, rdb, "k", "lease-ms") == nil })
}

func TestACancelledWaiterGivesBackALateLease(t *testing.T) {
	cache, rdb := newCache[string, string](t, redis.Options{ReadTimeout: time.Hour})
	token := must(rdb.Do(t.Context(), "CACHE.LOCKGET", "k", "LEASE", 3_600_000).Slice())[2]
	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() {
		_, err := cache.GetOrLoad(ctx, "k", panics)
		failed <- err
	}()
	eventually(t, "it waits", func() bool { return info(t, rdb, "k", "waiters") == int64(1) })
	cancel()
	is(t, <-failed, context.Canceled)
	ok(t, rdb.Do(t.Context(), "CACHE.ABORT", "k", token).Err())
	eventually(t, "the lease ends", func() bool { return info(t, rdb, "k", "lease-ms") == nil })
}

func TestWaitersLeaveAConnectionForTheFill(t *testing.T) {
	for _, size := range []int{1, 2} {
		cache, _ := newCache[string, string](t, redis.Options{PoolSize: size, ReadTimeout: time.Hour})
		var callers sync.WaitGroup
		var loaded sync.Map
		for n := range 40 {
			callers.Go(func() {
				must(cache.GetOrLoad(t.Context(), fmt.Sprint(n%10), func(_ context.Context, key string) (string, error) {
					if _, again := loaded.LoadOrStore(key, true); again {
						t.Error("a second load of", key)
					}
					time.Sleep(50 * time.Millisecond)
					return key, nil
				}))
			})
		}
		callers.Wait()
	}
}

func TestTwoLoadersThatReadEachOtherFailAtOnce(t *testing.T) {
	cache, _ := newCache[string, string](t, redis.Options{})
	var bothLoad sync.WaitGroup
	bothLoad.Add(2)
	failed := make(chan error)
	for key, other := range map[string]string{"a": "b", "b": "a"} {
		go func() {
			_, err := cache.GetOrLoad(t.Context(), key, func(ctx context.Context, _ string) (string, error) {
				bothLoad.Done()
				bothLoad.Wait()
				return cache.GetOrLoad(ctx, other, gives("row"))
			})
			failed <- err
		}()
	}
	equal(t, strings.Count(fmt.Sprint(<-failed, <-failed), "own key"), 1)
}

func TestInAnOutageALoaderCanReadAKeyThatAnotherCallerIsQueuedToLoad(t *testing.T) {
	_, rdb := newCache[string, string](t, redis.Options{})
	ok(t, rdb.ConfigSet(t.Context(), "maxmemory", "1").Err())
	cache := cacheguard.Cache[string, string]{Client: cacheguard.New(rdb, cacheguard.Options{MaxDirectLoads: 1})}
	queued := make(chan error, 1)
	_, err := cache.GetOrLoad(t.Context(), "outer", func(ctx context.Context, _ string) (string, error) {
		go func() {
			_, err := cache.GetOrLoad(t.Context(), "inner", gives("row"))
			queued <- err
		}()
		// Each read is refused twice: once by itself, and once in its turn.
		eventually(t, "the other caller has its turn", func() bool {
			return strings.Contains(rdb.Info(t.Context(), "errorstats").Val(), "errorstat_OOM:count=4")
		})
		return cache.GetOrLoad(ctx, "inner", gives("row"))
	})
	ok(t, errors.Join(err, <-queued))
}

func TestAWriteHidesItsReadsAndInvalidatesAtItsEnd(t *testing.T) {
	cache, _ := newCache[string, string](t, redis.Options{})
	outside := func(row string) string { return must(cache.GetOrLoad(t.Context(), "k", gives(row))) }
	outside("old")
	var kept context.Context
	ok(t, cache.Client.Write(t.Context(), func(ctx context.Context) error {
		kept = ctx
		ok(t, cache.Invalidate(ctx, "k"))
		equal(t, must(cache.GetOrLoad(ctx, "k", gives("uncommitted"))), "uncommitted")
		equal(t, outside("unused"), "old")
		return nil
	}))
	equal(t, outside("new"), "new")
	ok(t, cache.Invalidate(kept, "k"))
	equal(t, outside("newer"), "newer")
}

func TestAnInnerWriteInvalidatesAgainAfterTheOuterOne(t *testing.T) {
	cache, rdb := newCache[string, string](t, redis.Options{})
	ctx, cancel := context.WithCancel(t.Context())
	ok(t, cache.Client.Write(ctx, func(ctx context.Context) error {
		defer cancel()
		ok(t, cache.Client.Write(ctx, func(ctx context.Context) error { return cache.Invalidate(ctx, "k") }))
		must(cache.GetOrLoad(t.Context(), "k", gives("old")))
		return nil
	}))
	equal(t, info(t, rdb, "k", "state"), nil)
}

func TestErrNotInvalidatedComesOnlyAfterACommit(t *testing.T) {
	cache, rdb := newCache[string, string](t, redis.Options{})
	ok(t, rdb.Close())
	cache.Guard = "guard"
	err := cache.Client.Write(t.Context(), func(ctx context.Context) error { return cache.Add(ctx, "k") })
	is(t, err, redis.ErrClosed)
	equal(t, errors.Is(err, cacheguard.ErrNotInvalidated), false)
	err = cache.Client.Write(t.Context(), func(ctx context.Context) error { return cache.Invalidate(ctx, "k") })
	is(t, err, cacheguard.ErrNotInvalidated)
}

func TestLockModes(t *testing.T) {
	cache, _ := newCache[string, string](t, redis.Options{})
	for options, want := range map[cacheguard.LockOptions]int{{}: 1, {Permits: 2}: 2, {Shared: true}: 3} {
		holders := 0
		var hold func(context.Context, int64) error
		hold = func(ctx context.Context, _ int64) error {
			if holders++; holders == 3 {
				return cacheguard.ErrBusy
			}
			return cache.Client.WithLock(ctx, "lock", options, hold)
		}
		is(t, cache.Client.WithLock(t.Context(), "lock", options, hold), cacheguard.ErrBusy)
		equal(t, holders, want)
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	cache, _ := newCache[string, string](t, redis.Options{})
	for words, bad := range map[string]cacheguard.Cache[string, string]{
		"no Client": {},
		"negative":  {Client: cache.Client, TTL: -time.Second},
		"'{'":       {Client: cache.Client, Guard: "{eu}users", ShardedGuard: true},
	} {
		_, err := bad.GetOrLoad(t.Context(), "k", panics)
		equal(t, strings.Contains(fmt.Sprint(err), words), true)
	}
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	equal(t, panicOf(func() { cacheguard.New(ring, cacheguard.Options{}) }),
		"cacheguard: *redis.Ring is not a client of one server, Sentinel or a cluster")
}
