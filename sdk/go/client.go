// Package cacheguard is a cache, locks and sequences on a Redis with the cacheguard module. It
// wraps the go-redis client that the application already has.
//
// Make one [Client] for the process, and a [Cache] for each kind of row.
package cacheguard

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"
)

// Options are the settings of a [Client]. The zero value is ready to use.
type Options struct {
	// Prefix goes before every key, guard, tag, lock and sequence.
	Prefix string
	// MaxDirectLoads is how many loaders may run at once while Redis is down or full. Default 8.
	MaxDirectLoads int
	// Settle is the lag of the database's replicas, if loaders read from them. Nothing loaded
	// within this window after an invalidation or a purge outlives the window.
	Settle time.Duration
	// Logger gets the failures that no caller sees. Default [slog.Default].
	Logger *slog.Logger
}

// Client holds what the caches of a process share. It is safe for concurrent use, and its
// background work ends once the go-redis client is closed.
type Client struct {
	redis   redis.UniversalClient
	cluster clusterClient // nil on one server
	options Options

	parked      chan struct{} // a slot for each connection that may wait in the server
	maxPark     time.Duration
	directLoads chan struct{}

	flights flights
	nested  nestedReads
	outages outages
	retries retries
}

type clusterClient interface {
	Options() *redis.ClusterOptions
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
}

// New wraps a client of one server, of Sentinel or of a cluster. It panics on any other, such as a
// [redis.Ring], whose servers would each miss the others' purges and guards.
func New(rdb redis.UniversalClient, options Options) *Client {
	if options.MaxDirectLoads < 0 || options.Settle < 0 {
		panic("cacheguard: MaxDirectLoads and Settle must not be negative")
	}
	c := &Client{redis: rdb, options: options, maxPark: 2500 * time.Millisecond}
	var poolSize int
	var readTimeout time.Duration
	switch rdb := rdb.(type) {
	case interface{ Options() *redis.Options }:
		poolSize, readTimeout = rdb.Options().PoolSize, rdb.Options().ReadTimeout
	case clusterClient:
		poolSize, readTimeout = rdb.Options().PoolSize, rdb.Options().ReadTimeout
		c.cluster = rdb
	default:
		panic(fmt.Sprintf("cacheguard: %T is not a client of one server, Sentinel or a cluster", rdb))
	}
	if readTimeout > 0 {
		c.maxPark = readTimeout / 2
	}
	// Half the pool stays free for hits, and for the fills that the parked half waits for.
	c.parked = make(chan struct{}, poolSize/2)
	c.directLoads = make(chan struct{}, cmp.Or(options.MaxDirectLoads, 8))
	c.flights.byKey = map[flightKey]*flight{}
	c.nested.reading = map[string][]*[]string{}
	c.retries.until = map[change]time.Time{}
	return c
}

// Next issues the next number of a sequence that SEQ.CREATE has made. It is text because a sequence
// may have a prefix, a date or padding.
func (c *Client) Next(ctx context.Context, sequence string) (string, error) {
	number, err := c.do(ctx, "SEQ.NEXT", c.options.Prefix+sequence).Result()
	if err != nil {
		return "", fmt.Errorf("cacheguard: sequence %q: %w", sequence, err)
	}
	return fmt.Sprint(number), nil
}

// command makes a command that a cluster client routes by its first argument. A purge has no key,
// but its tag leads to some primary.
func command(ctx context.Context, args []any) *redis.Cmd {
	cmd := redis.NewCmd(ctx, args...)
	cmd.SetFirstKeyPos(1)
	return cmd
}

func (c *Client) do(ctx context.Context, args ...any) *redis.Cmd {
	cmd := command(ctx, args)
	_ = c.redis.Process(ctx, cmd)
	return cmd
}

// doAll runs commands in one trip to each node. Each reply has its own error.
func (c *Client) doAll(ctx context.Context, commands [][]any) (replies []*redis.Cmd) {
	switch len(commands) {
	case 0:
		return nil
	case 1:
		return append(replies, c.do(ctx, commands[0]...))
	}
	pipe := c.redis.Pipeline()
	for i, args := range commands {
		replies = append(replies, command(ctx, args))
		_ = pipe.Process(ctx, replies[i])
	}
	_, _ = pipe.Exec(ctx)
	return replies
}

// park sends a command with WAIT. It returns nil if no connection could be spared before retryAt,
// or if ctx ended. go-redis can't interrupt a read, so a reply that comes after that goes to undo.
func (c *Client) park(ctx context.Context, args []any, retryAt, deadline time.Time, undo func(*redis.Cmd)) *redis.Cmd {
	if acquire(ctx, c.parked, retryAt) != nil {
		return nil
	}
	replies := make(chan *redis.Cmd)
	go func() {
		wait := max(0, min(c.maxPark, time.Until(deadline)))
		reply := c.do(context.WithoutCancel(ctx), append(args, "WAIT", millis(wait))...)
		<-c.parked
		select {
		case replies <- reply:
		case <-ctx.Done():
			undo(reply)
		}
	}()
	select {
	case reply := <-replies:
		return reply
	case <-ctx.Done():
		return nil
	}
}

func (c *Client) warn(message string, attributes ...any) {
	cmp.Or(c.options.Logger, slog.Default()).Warn("cacheguard: "+message, attributes...)
}

// acquire takes a slot of a semaphore. At the deadline it fails with [ErrBusy].
func acquire(ctx context.Context, slots chan<- struct{}, deadline time.Time) error {
	select {
	case slots <- struct{}{}:
		return nil
	default:
	}
	select {
	case slots <- struct{}{}:
		return nil
	case <-time.After(time.Until(deadline)):
		return ErrBusy
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// millis rounds away from zero, so that a short duration isn't taken for none.
func millis(duration time.Duration) int64 {
	return duration.Milliseconds() + int64(cmp.Compare(duration%time.Millisecond, 0))
}

// withDuration appends an option, unless it is left to the server's default.
func withDuration(args []any, name string, duration time.Duration) []any {
	if duration == 0 {
		return args
	}
	return append(args, name, millis(duration))
}
