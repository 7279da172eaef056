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
	id   K
	item string // the id as text
	key  string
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
	unasked state = iota
	answered
	refreshing // answered, and has a lease to reload
	leased     // to be loaded and stored
	uncached   // to be loaded only, as Redis is down or full
	busy
	failed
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
	for pending := reads; ; {
		c.ask(ctx, pending)
		c.askGuardApart(ctx, pending)
		var refreshes, misses, waiting []*read[K]
		for _, r := range pending {
			switch r.state {
			case failed:
				return fmt.Errorf("cacheguard: reading %q: %w", r.key, r.err)
			case refreshing:
				refreshes = append(refreshes, r)
			case leased:
				onLease()
				misses = append(misses, r)
			case uncached:
				misses = append(misses, r)
			case busy:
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

// ask sends the unasked reads, without WAIT. A pipeline, unlike CACHE.MLOCKGET, may span slots.
func (c Cache[K, V]) ask(ctx context.Context, reads []*read[K]) {
	var asked []*read[K]
	var commands [][]any
	for _, r := range reads {
		if r.state == unasked && c.canAsk(ctx, r) {
			asked, commands = append(asked, r), append(commands, c.lockGet(r))
		}
	}
	for i, reply := range c.Client.doAll(ctx, commands) {
		c.take(ctx, asked[i], reply)
	}
}

// canAsk otherwise puts the reason into the read.
func (c Cache[K, V]) canAsk(ctx context.Context, r *read[K]) bool {
	if err := ctx.Err(); err != nil {
		r.state, r.err = failed, err
	} else if c.Client.isDown(ctx, r.key) {
		r.state = uncached
	}
	return r.state == unasked
}

// wait parks on the first of some busy reads. Those that it doesn't answer are to be asked again.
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
	// The server parks nobody during a back-off, or when it has too many waiters.
	if first.state == busy {
		sleep(ctx, time.Until(retryAt))
	}
	for _, r := range reads {
		if r.state == busy {
			r.state = unasked
		}
	}
}

func (c Cache[K, V]) lockGet(r *read[K]) []any {
	args := append(make([]any, 0, 7), "CACHE.LOCKGET", r.key, "LEASE", millis(c.lease()))
	if filter := c.filter(r.key); filter != "" && !c.Client.apart(filter, r.key) {
		args = append(args, "GUARD", filter, r.item)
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
		if ctx.Err() == nil && isOutage(err) {
			c.Client.noteOutage(r.key, err)
			r.state = uncached
		} else {
			r.state, r.err = failed, cmp.Or(ctx.Err(), err)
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
		r.state, r.err = failed, fmt.Errorf("unexpected reply, with the status %q", status)
	}
}
