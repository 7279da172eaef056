package cacheguard

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// read is one key on its way to an answer.
type read[K ID] struct {
	id  K
	key string
	answer
	state state
	token int64         // of the lease, while this read holds one
	pause time.Duration // when busy, how long the server says to wait
	err   error
}

type answer struct {
	value string
	found bool
}

type state int

const (
	answered   state = iota
	refreshing       // answered, and has a lease to reload
	leased           // to be loaded and stored
	uncached         // to be loaded only, as Redis is down or full
	busy
)

func keysOf[K ID](reads []*read[K]) []string {
	keys := make([]string, len(reads))
	for i, r := range reads {
		keys[i] = r.key
	}
	return keys
}

// resolve answers every read. It fills its own leases before it waits for anyone else's, so two
// batches can't deadlock. It calls onLease before it runs a loader under a lease.
func (c Cache[K, V]) resolve(ctx context.Context, reads []*read[K], load loader[K, V], deadline time.Time, onLease func()) error {
	if bypassed(ctx) {
		_, err := c.runLoader(ctx, reads, load)
		return err
	}
	defer c.abort(ctx, reads, 0)
	c.ask(ctx, reads)
	for pending := reads; ; {
		c.askGuardApart(ctx, pending)
		var refreshes, misses, waiting []*read[K]
		for _, r := range pending {
			switch {
			case r.err != nil:
				return fmt.Errorf("cacheguard: reading %q: %w", r.key, r.err)
			case r.state == refreshing:
				refreshes = append(refreshes, r)
			case r.state == leased:
				onLease()
				misses = append(misses, r)
			case r.state == uncached:
				misses = append(misses, r)
			case r.state == busy:
				waiting = append(waiting, r)
			}
		}
		if refreshes != nil {
			c.refresh(ctx, refreshes, load)
		}
		if misses != nil {
			began := time.Now()
			if err := c.loadAndFill(ctx, misses, load, deadline); err != nil {
				return err
			}
			deadline = deadline.Add(time.Since(began))
		}
		if waiting == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("reading %q: %w", waiting[0].key, ErrBusy)
		}
		c.wait(ctx, waiting, deadline)
		pending = waiting
	}
}

// ask sends each read without WAIT. A pipeline, unlike CACHE.MLOCKGET, may span slots.
func (c Cache[K, V]) ask(ctx context.Context, reads []*read[K]) {
	asked, commands := make([]*read[K], 0, len(reads)), make([][]any, 0, len(reads))
	for _, r := range reads {
		if r.err = ctx.Err(); r.err != nil || c.Client.isDown(ctx, r.key) {
			r.state = uncached
		} else {
			asked, commands = append(asked, r), append(commands, c.lockGet(r))
		}
	}
	for i, reply := range c.Client.doAll(ctx, commands) {
		c.take(ctx, asked[i], reply)
	}
}

// wait parks on the first of some busy reads, and then asks for the others again.
func (c Cache[K, V]) wait(ctx context.Context, reads []*read[K], deadline time.Time) {
	first := reads[0]
	retryAt := time.Now().Add(min(first.pause, time.Until(deadline)))
	reply := c.Client.park(ctx, append(c.lockGet(first), "POOLED"), retryAt, deadline, func(reply *redis.Cmd) {
		unwanted := &read[K]{key: first.key}
		c.take(ctx, unwanted, reply)
		c.abort(ctx, []*read[K]{unwanted}, 0)
	})
	// After an error, such as from a node that was demoted meanwhile, a plain ask finds out more.
	if reply != nil && reply.Err() == nil {
		c.take(ctx, first, reply)
	}
	if first.state == busy && first.err == nil {
		// The server parks nobody during a back-off, or when it has too many waiters.
		sleep(ctx, time.Until(retryAt))
	} else {
		reads = reads[1:]
	}
	c.ask(ctx, reads)
}

func (c Cache[K, V]) lockGet(r *read[K]) []any {
	args := append(make([]any, 0, 8), "CACHE.LOCKGET", r.key, "LEASE", millis(c.lease()))
	if filter := c.filter(r.key); filter != "" && !c.Client.apart(filter, r.key) {
		args = append(args, "GUARD", filter, idText(r.id))
	}
	if c.NoStale {
		args = append(args, "NOSTALE")
	}
	if c.MaxLoads != 0 {
		args = append(args, "BUDGET", c.Client.options.Prefix+cmp.Or(c.Budget, c.Prefix), c.MaxLoads)
	}
	return args
}

// take puts the reply to CACHE.LOCKGET into its read.
func (c Cache[K, V]) take(ctx context.Context, r *read[K], reply *redis.Cmd) {
	if err := reply.Err(); err != nil {
		if r.state = uncached; ctx.Err() == nil && isOutage(err) {
			c.Client.noteOutage(r.key, err)
		} else {
			r.err = cmp.Or(ctx.Err(), err)
		}
		return
	}
	var fields [3]any
	list, _ := reply.Val().([]any)
	copy(fields[:], list)
	status, _ := fields[0].(string)
	r.value, r.found = fields[1].(string)
	number, isNumber := fields[2].(int64)
	switch {
	case r.found && (status == "hit" || status == "stale"), !r.found && (status == "absent" || status == "blocked"):
		r.state = answered
	case isNumber && r.found && status == "refresh":
		r.state, r.token = refreshing, number
	case isNumber && status == "load":
		r.state, r.token = leased, number
	case isNumber && status == "busy":
		r.state, r.pause = busy, time.Duration(number)*time.Millisecond
	default:
		r.err = fmt.Errorf("unexpected reply, with the status %q", status)
	}
}
