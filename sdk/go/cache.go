package cacheguard

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"
)

var (
	// ErrNotFound means that there is no such row. A loader may also say so with [sql.ErrNoRows]
	// or a nil pointer.
	ErrNotFound = errors.New("cacheguard: not found")
	// ErrBusy means that the wait for someone else's load, write or lock ran out.
	ErrBusy = errors.New("cacheguard: timed out waiting for someone else")
)

// ID is a type that identifies rows. An integer is written in decimal.
type ID interface {
	~string | ~int | ~int32 | ~int64 | ~uint | ~uint32 | ~uint64
}

// Cache describes how rows of type V are cached by their ids. Only Client is required.
//
// A Cache has no state of its own: to change an option for one call, use a copy.
type Cache[K ID, V any] struct {
	Client *Client
	// Prefix goes before each id, as in "product:". Each kind of row needs its own.
	Prefix string

	// TTL is how long a row stays fresh. The default is the server's.
	TTL time.Duration
	// NotFoundTTL is how long "no such row" is remembered. The default is the server's.
	NotFoundTTL time.Duration
	// Stale is how long after its TTL a row is served while it is reloaded in the background.
	Stale time.Duration
	// NoStale treats a stale row as missing.
	NoStale bool

	// Tags names tags for [Client.Purge]. They also apply to "no such row".
	Tags func(id K) []string
	// RowTags names more tags, from the row that was loaded.
	RowTags func(row V) []string

	// Guard names a filter of the ids that exist. Reads of other ids don't reach the loader.
	Guard string
	// ShardedGuard says that the guard has a shard in each slot of the cluster.
	ShardedGuard bool

	// MaxLoads limits the loads at once on each server, across all processes. Default no limit.
	MaxLoads int
	// Budget names that limit, so that several caches can share it. The default is Prefix.
	Budget string

	// Lease is how long a dead loader holds up other readers. It is renewed. Default 3 s.
	Lease time.Duration
	// Wait is how long a read waits for others before it fails with [ErrBusy]. Default 10 s.
	Wait time.Duration
	// Codec turns rows into bytes and back. The default is JSON.
	Codec Codec
}

// GetOrLoad returns the cached row, or else the loader's, which it caches. Across all processes,
// one caller at a time loads a key. If there is no such row, the error is [ErrNotFound].
//
// The loader must use the context that it is given: it may run in the background, to refresh a row
// after GetOrLoad has returned.
func (c Cache[K, V]) GetOrLoad(ctx context.Context, id K, load func(context.Context, K) (V, error)) (V, error) {
	var none V
	if err := c.check(); err != nil {
		return none, err
	}
	r := c.newRead(id)
	// A hit takes nothing but this.
	if !bypassed(ctx) && currentLoad(ctx) == nil && c.canAsk(ctx, r) {
		c.take(ctx, r, c.Client.do(ctx, c.lockGet(r)...))
	}
	if r.state != answered {
		if err := c.resolveShared(ctx, r, batchOfOne(load)); err != nil {
			return none, err
		}
	}
	if !r.found {
		return none, ErrNotFound
	}
	return c.decode(r)
}

func batchOfOne[K ID, V any](load func(context.Context, K) (V, error)) loader[K, V] {
	return func(ctx context.Context, ids []K) (map[K]V, error) {
		row, err := load(ctx, ids[0])
		if errors.Is(err, ErrNotFound) || errors.Is(err, sql.ErrNoRows) {
			return nil, nil
		}
		return map[K]V{ids[0]: row}, err
	}
}

// GetOrLoadMany is [Cache.GetOrLoad] for many ids, with one call of the loader for those that miss.
// An id that has no row is left out of the loader's map, and of the result.
func (c Cache[K, V]) GetOrLoadMany(ctx context.Context, ids []K, load func(context.Context, []K) (map[K]V, error)) (map[K]V, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	reads := make([]*read[K], 0, len(ids))
	seen := make(map[K]bool, len(ids))
	for _, id := range ids {
		if !seen[id] {
			seen[id] = true
			reads = append(reads, c.newRead(id))
		}
	}
	leave, err := c.enter(ctx, reads)
	if err != nil {
		return nil, err
	}
	defer leave()
	if err := c.resolve(ctx, reads, load, c.deadline(), func() {}); err != nil {
		return nil, err
	}
	rows := make(map[K]V, len(reads))
	for _, r := range reads {
		if r.found {
			if rows[r.id], err = c.decode(r); err != nil {
				return nil, err
			}
		}
	}
	return rows, nil
}

// resolveShared resolves one read, or takes the answer of another caller in this process.
func (c Cache[K, V]) resolveShared(ctx context.Context, r *read[K], load loader[K, V]) error {
	reads, deadline := []*read[K]{r}, c.deadline()
	leave, err := c.enter(ctx, reads)
	if err != nil {
		return err
	}
	defer leave()
	// A loader joins no flight: in an outage, that may be waiting for the loader's own slot.
	if bypassed(ctx) || currentLoad(ctx) != nil || r.token != 0 || r.state == failed {
		return c.resolve(ctx, reads, load, deadline, func() {})
	}

	key := flightKey{r.key, c.Guard, c.NoStale}
	flight, arrived := c.Client.flights.join(key)
	defer c.Client.flights.leave(key, flight)
	if err := acquire(ctx, flight.turn, deadline); err != nil {
		return fmt.Errorf("reading %q: %w", r.key, err)
	}
	// Once this caller has the lease, the next one waits in the server, which knows best when that
	// load is done, invalidated or dead.
	var once sync.Once
	endTurn := func() { once.Do(func() { <-flight.turn }) }
	defer endTurn()
	if shared := flight.latest.Load(); shared != nil && shared.asked > arrived {
		r.answer = shared.answer
		return nil
	}
	asked := flight.asks.Add(1)
	r.state = unasked
	if err := c.resolve(ctx, reads, load, deadline, endTurn); err != nil {
		return err
	}
	flight.latest.Store(&sharedAnswer{r.answer, asked})
	return nil
}

// enter fails if the reads would wait for the loader that makes them. Call leave when they end.
func (c Cache[K, V]) enter(ctx context.Context, reads []*read[K]) (leave func(), err error) {
	if outer := currentLoad(ctx); outer != nil && outer.client == c.Client {
		return c.Client.nested.enter(outer.keys, keysOf(reads))
	}
	return func() {}, nil
}

func (c Cache[K, V]) check() error {
	if c.Client == nil {
		return errors.New("cacheguard: the Cache has no Client")
	}
	if min(c.TTL, c.NotFoundTTL, c.Stale, c.Lease, c.Wait) < 0 || c.MaxLoads < 0 {
		return errors.New("cacheguard: the durations and MaxLoads of a Cache must not be negative")
	}
	if c.ShardedGuard && strings.Contains(c.Client.options.Prefix+c.Guard, "{") {
		return errors.New("cacheguard: a sharded guard can't have a '{' in its name or the client's prefix")
	}
	return nil
}

func (c Cache[K, V]) newRead(id K) *read[K] {
	item := idText(id)
	return &read[K]{id: id, item: item, key: c.Client.options.Prefix + c.Prefix + item}
}

func (c Cache[K, V]) deadline() time.Time {
	return time.Now().Add(cmp.Or(c.Wait, 10*time.Second))
}

// idText ignores any String method, since a guard holds ids as the database writes them.
func idText[K ID](id K) string {
	switch value := reflect.ValueOf(id); {
	case value.CanInt():
		return strconv.FormatInt(value.Int(), 10)
	case value.CanUint():
		return strconv.FormatUint(value.Uint(), 10)
	default:
		return value.String()
	}
}
