package cacheguard

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// ErrLockLost means that a lock ended while its holder was at work, so someone else may have had it.
var ErrLockLost = errors.New("cacheguard: the lock was lost")

// LockOptions are the settings of [Client.WithLock]. The zero value tries once for an exclusive lock.
type LockOptions struct {
	// TTL is how long the lock outlives a dead holder. It is renewed. Default 30 s.
	TTL time.Duration
	// Wait is how long to wait for other holders before failing with [ErrBusy].
	Wait time.Duration
	// Shared holds the lock together with other shared holders.
	Shared bool
	// Permits lets this many hold the lock at once, as with a semaphore.
	Permits int
}

// WithLock runs work while it holds a lock. The fence is higher than that of every earlier holder:
// have the database refuse writes that carry an older one.
//
// If the lock is lost, or can't be renewed in time, the context of the work is cancelled with the
// cause [ErrLockLost], and WithLock returns that error too.
func (c *Client) WithLock(ctx context.Context, name string, options LockOptions, work func(ctx context.Context, fence int64) error) (err error) {
	l := lock{c, c.options.Prefix + name, rand.Text(), cmp.Or(options.TTL, 30*time.Second)}
	fence, heldSince, err := l.acquire(ctx, options)
	if err != nil {
		// The lock may have been granted with a reply that never came.
		if !errors.Is(err, ErrBusy) {
			l.release(ctx)
		}
		return fmt.Errorf("lock %q: %w", name, err)
	}
	workCtx, cancelWork := context.WithCancelCause(ctx)
	// Renewal outlasts a cancelled ctx, since the work may take a while to stop.
	held, end := context.WithCancelCause(context.WithoutCancel(ctx))
	go l.watch(held, heldSince, func() {
		end(ErrLockLost)
		cancelWork(ErrLockLost)
	})
	defer func() {
		end(nil)
		cancelWork(nil)
		if gone := l.release(ctx); gone || context.Cause(held) == ErrLockLost {
			err = errors.Join(err, ErrLockLost)
		}
	}()
	return work(workCtx, fence)
}

type lock struct {
	client     *Client
	key, owner string
	ttl        time.Duration
}

// acquire also returns a time from which the lock lasts for its whole ttl. A grant to a waiter has
// no such time, so each wait is followed by a plain ask, which for the same owner renews the lock.
func (l lock) acquire(ctx context.Context, options LockOptions) (fence int64, since time.Time, err error) {
	args := []any{"LOCK.ACQUIRE", l.key, l.owner, millis(l.ttl)}
	if options.Shared {
		args = append(args, "SHARED")
	}
	if options.Permits != 0 {
		args = append(args, "PERMITS", options.Permits)
	}
	for deadline := time.Now().Add(options.Wait); ctx.Err() == nil; {
		since = time.Now()
		fence, err = l.client.do(ctx, args...).Int64()
		if errors.Is(err, redis.Nil) {
			err = ErrBusy
		} else if !isOutage(err) {
			return fence, since, err
		}
		if time.Now().After(deadline) {
			return 0, since, err
		}
		retryAt := time.Now().Add(min(retryInterval, time.Until(deadline)))
		reply := l.client.park(ctx, args, retryAt, deadline, func(*redis.Cmd) { l.release(ctx) })
		if reply == nil || reply.Err() != nil {
			sleep(ctx, time.Until(retryAt))
		}
	}
	return 0, since, ctx.Err()
}

// watch renews the lock until ctx ends. A timer reports the loss even while a renewal hangs.
func (l lock) watch(ctx context.Context, since time.Time, lost func()) {
	expiry := time.AfterFunc(l.ttl-time.Since(since), lost)
	defer expiry.Stop()
	for sleep(ctx, l.ttl/3) {
		sent := time.Now()
		renewed, err := l.client.do(ctx, "LOCK.RENEW", l.key, l.owner, millis(l.ttl)).Bool()
		if renewed {
			expiry.Reset(l.ttl - time.Since(sent))
		} else if err == nil {
			lost()
		}
	}
}

// release reports whether the server says that this owner had no hold. It also ends a wait.
func (l lock) release(ctx context.Context) (gone bool) {
	released, err := l.client.do(context.WithoutCancel(ctx), "LOCK.RELEASE", l.key, l.owner).Bool()
	if err != nil {
		l.client.warn("a lock is left to run out", "key", l.key, "error", err)
	}
	return err == nil && !released
}
