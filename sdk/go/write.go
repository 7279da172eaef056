package cacheguard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// ErrNotInvalidated means that Redis wasn't told of a change, so it may serve the old row. During
// an outage the client keeps trying for five minutes. Don't repeat the transaction because of it.
var ErrNotInvalidated = errors.New("cacheguard: the cache was not told of a change")

// change is a command that must follow a commit. Repeating one is harmless.
type change struct{ name, key, item string }

const (
	guardAdd   = "GUARD.ADD"
	cachePurge = "CACHE.PURGE"
)

// openWrite collects the changes of a [Client.Write].
type openWrite struct {
	mu      sync.Mutex
	changes []change
	ended   bool
}

type (
	openWriteKey struct{ client *Client }
	bypassKey    struct{}
)

// Write runs a database transaction, up to and including its commit. With the context that it
// passes in, [Cache.Add], [Cache.Invalidate] and [Client.Purge] take effect once the function has
// ended, and reads go straight to their loaders, as with [Bypass].
//
// The changes are sent even if the function fails, since the commit may have happened. The
// error is the function's if it has one, so [ErrNotInvalidated] comes only after a commit.
func (c *Client) Write(ctx context.Context, transaction func(context.Context) error) (err error) {
	write := &openWrite{}
	defer func() {
		write.mu.Lock()
		write.ended = true
		write.mu.Unlock()
		// The real commit may be that of an enclosing Write.
		c.deferChanges(ctx, write.changes)
		if failure := c.applyNow(ctx, write.changes); err == nil {
			err = failure
		} else if failure != nil {
			c.warn("a write failed, and so did its invalidation", "error", failure)
		}
	}()
	return transaction(context.WithValue(Bypass(ctx), openWriteKey{c}, write))
}

// Bypass makes reads call their loaders, and neither use nor fill the cache. Reads inside a database
// transaction need it, to see that transaction's writes and to keep them from everyone else.
func Bypass(ctx context.Context) context.Context {
	return context.WithValue(ctx, bypassKey{}, true)
}

func bypassed(ctx context.Context) bool {
	return ctx.Value(bypassKey{}) != nil
}

// Invalidate drops the cached rows, and voids the loads of them that are under way. Call it inside
// [Client.Write], or after the commit.
func (c Cache[K, V]) Invalidate(ctx context.Context, ids ...K) error {
	if err := c.check(); err != nil {
		return err
	}
	changes := make([]change, len(ids))
	for i, id := range ids {
		changes[i] = change{name: "CACHE.INVALIDATE", key: c.newRead(id).key}
	}
	return c.Client.apply(ctx, changes)
}

// Add is [Cache.Invalidate] for new rows, and also tells the guard of them. Call it inside
// [Client.Write], before the commit: the guard then learns of the rows at once, and again after the
// commit, in case a rebuild has missed them. If it fails there, roll back.
func (c Cache[K, V]) Add(ctx context.Context, ids ...K) error {
	if err := c.check(); err != nil {
		return err
	}
	var adds []change
	for _, id := range ids {
		if r := c.newRead(id); c.Guard != "" {
			adds = append(adds, change{guardAdd, c.filter(r.key), r.item})
		}
	}
	if !c.Client.deferChanges(ctx, adds) {
		return errors.Join(c.Client.applyNow(ctx, adds), c.Invalidate(ctx, ids...))
	}
	if err := errors.Join(c.Client.sendChanges(ctx, adds)...); err != nil {
		return fmt.Errorf("cacheguard: adding to the guard %q: %w", c.Guard, err)
	}
	return c.Invalidate(ctx, ids...)
}

// Purge invalidates every entry that has one of the tags. Call it inside [Client.Write], or after
// the commit.
func (c *Client) Purge(ctx context.Context, tags ...string) error {
	changes := make([]change, len(tags))
	for i, tag := range tags {
		changes[i] = change{name: cachePurge, key: c.options.Prefix + tag}
	}
	return c.apply(ctx, changes)
}

func (c *Client) apply(ctx context.Context, changes []change) error {
	if c.deferChanges(ctx, changes) {
		return nil
	}
	return c.applyNow(ctx, changes)
}

// deferChanges hands the changes to the context's open write, if it has one.
func (c *Client) deferChanges(ctx context.Context, changes []change) bool {
	write, inWrite := ctx.Value(openWriteKey{c}).(*openWrite)
	if !inWrite {
		return false
	}
	write.mu.Lock()
	defer write.mu.Unlock()
	if !write.ended {
		write.changes = append(write.changes, changes...)
	}
	return !write.ended
}

// applyNow ignores a cancellation: a caller who has left doesn't undo the commit.
func (c *Client) applyNow(ctx context.Context, changes []change) error {
	until := time.Now().Add(retryTime)
	return c.sendInOrder(context.WithoutCancel(ctx), changes, func(change) time.Time { return until })
}

// sendInOrder sends the purges last, and queues them again behind a change that is to be retried.
// A page that loads after its purge could otherwise be built from an old cached row, and kept.
func (c *Client) sendInOrder(ctx context.Context, changes []change, until func(change) time.Time) (failure error) {
	var rows, purges []change
	for _, change := range changes {
		if change.name == cachePurge {
			purges = append(purges, change)
		} else {
			rows = append(rows, change)
		}
	}
	var outage error
	for _, batch := range [][]change{rows, purges} {
		earlier := outage
		for i, err := range c.sendChanges(ctx, batch) {
			if err != nil {
				failure = fmt.Errorf("%w: %s %q: %w", ErrNotInvalidated, batch[i].name, batch[i].key, err)
			}
			if isOutage(err) {
				outage = err
			}
			if cause := cmp.Or(err, earlier); cause != nil {
				c.retryLater(batch[i], cause, until(batch[i]))
			}
		}
	}
	return failure
}

func (c *Client) sendChanges(ctx context.Context, changes []change) []error {
	commands := make([][]any, len(changes))
	for i, change := range changes {
		if change.name == guardAdd {
			commands[i] = []any{change.name, change.key, change.item}
		} else {
			commands[i] = withDuration([]any{change.name, change.key}, "SETTLE", c.options.Settle)
		}
	}
	errs := make([]error, len(changes))
	for i, reply := range c.doAll(ctx, commands) {
		// A guard with no room for an item disarms itself, so it blocks no row.
		if changes[i].name != guardAdd || !redis.IsOOMError(reply.Err()) {
			errs[i] = reply.Err()
		}
	}
	return errs
}
