package cacheguard

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"runtime/debug"
	"slices"
	"time"
)

const (
	// maxLoadTime is when renewal stops, so that a hung loader lets another one try.
	maxLoadTime = time.Minute
	// refreshBackoff is how long nobody reloads a key after its refresh has failed.
	refreshBackoff = time.Second
)

type loader[K ID, V any] = func(context.Context, []K) (map[K]V, error)

// runningLoad is in a loader's context, for the reads that the loader makes.
type runningLoad struct {
	client  *Client
	keys    []string
	hasSlot bool // this load, or one that called it, counts towards MaxDirectLoads
}

type runningLoadKey struct{}

func currentLoad(ctx context.Context) *runningLoad {
	load, _ := ctx.Value(runningLoadKey{}).(*runningLoad)
	return load
}

// loadAndFill loads the reads, and stores those that have a lease. It leaves a token in each read
// whose lease is still to be aborted.
func (c Cache[K, V]) loadAndFill(ctx context.Context, reads []*read[K], load loader[K, V], deadline time.Time) error {
	renewing, stop := context.WithTimeout(ctx, maxLoadTime)
	defer stop()
	go c.renew(renewing, leaseCommands(reads, "CACHE.RENEW", millis(c.lease())))

	// A nested load takes no second slot: the outer loads could hold them all.
	outer := currentLoad(ctx)
	running := &runningLoad{c.Client, keysOf(reads), outer != nil && outer.hasSlot}
	if !running.hasSlot && slices.ContainsFunc(reads, func(r *read[K]) bool { return r.state == uncached }) {
		if err := acquire(ctx, c.Client.directLoads, deadline); err != nil {
			return fmt.Errorf("loading %q without Redis: %w", reads[0].key, err)
		}
		defer func() { <-c.Client.directLoads }()
		running.hasSlot = true
	}
	rows, err := c.runLoader(context.WithValue(ctx, runningLoadKey{}, running), reads, load)
	if err == nil {
		c.fill(context.WithoutCancel(ctx), reads, rows)
	}
	return err
}

// runLoader answers the reads with the loader's rows.
func (c Cache[K, V]) runLoader(ctx context.Context, reads []*read[K], load loader[K, V]) (map[K]V, error) {
	if len(reads) == 0 {
		return nil, nil
	}
	ids := make([]K, len(reads))
	for i, r := range reads {
		ids[i] = r.id
	}
	rows, err := load(ctx, ids)
	if err != nil {
		return nil, err
	}
	for _, r := range reads {
		r.answer = answer{}
		if row, found := rows[r.id]; found && !isNil(row) {
			data, err := c.codec().Marshal(row)
			if err != nil {
				return nil, fmt.Errorf("cacheguard: encoding %q: %w", r.key, err)
			}
			r.answer = answer{string(data), true}
		}
	}
	return rows, nil
}

// isNil is false for a nil slice or map: an empty list is a value.
func isNil(row any) bool {
	value := reflect.ValueOf(row)
	return !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil()
}

// fill only logs its failures, since the caller can use its rows either way.
func (c Cache[K, V]) fill(ctx context.Context, reads []*read[K], rows map[K]V) {
	reads = slices.DeleteFunc(slices.Clone(reads), func(r *read[K]) bool { return r.token == 0 })
	fills := make([][]any, len(reads))
	for i, r := range reads {
		fills[i] = c.fillArgs(r, rows[r.id])
	}
	for i, reply := range c.Client.doAll(ctx, fills) {
		r, err := reads[i], reply.Err()
		if err != nil {
			c.Client.warn("cannot cache a row", "key", r.key, "error", err)
		}
		// A server that refused with an error still has the lease. One out of reach can't be told.
		if !isReply(err) {
			r.token = 0
		}
	}
}

func (c Cache[K, V]) fillArgs(r *read[K], row V) []any {
	var args []any
	var tags []string
	if c.Tags != nil {
		tags = c.Tags(r.id)
	}
	if r.found {
		args = withDuration([]any{"CACHE.FILL", r.key, r.token, r.value}, "PX", c.TTL)
		args = withDuration(args, "STALE", c.Stale)
		if c.RowTags != nil {
			tags = slices.Concat(tags, c.RowTags(row))
		}
	} else {
		args = withDuration([]any{"CACHE.ABSENT", r.key, r.token}, "PX", c.NotFoundTTL)
	}
	if tags = slices.Compact(slices.Sorted(slices.Values(tags))); len(tags) > 0 {
		args = append(args, "TAGS", len(tags))
	}
	for _, tag := range tags {
		args = append(args, c.Client.options.Prefix+tag)
	}
	return args
}

// refresh takes over the leases of reads that have their answers, and reloads in the background.
func (c Cache[K, V]) refresh(ctx context.Context, answered []*read[K], load loader[K, V]) {
	reads := make([]*read[K], len(answered))
	for i, r := range answered {
		reads[i] = &read[K]{id: r.id, key: r.key, state: leased, token: r.token}
		r.token = 0
	}
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxLoadTime)
		defer cancel()
		defer c.abort(ctx, reads, refreshBackoff)
		// The application can't recover a panic on this goroutine.
		defer func() {
			if cause := recover(); cause != nil {
				c.Client.warn("a refresh panicked", "key", reads[0].key, "error", cause, "stack", string(debug.Stack()))
			}
		}()
		if err := c.loadAndFill(ctx, reads, load, c.deadline()); err != nil {
			c.Client.warn("a refresh failed", "key", reads[0].key, "error", err)
		}
	}()
}

func (c Cache[K, V]) renew(ctx context.Context, renewals [][]any) {
	for len(renewals) > 0 && sleep(ctx, c.lease()/3) {
		c.Client.doAll(ctx, renewals)
	}
}

// abort gives up the leases that the reads still hold. If that fails, they run out.
func (c Cache[K, V]) abort(ctx context.Context, reads []*read[K], backoff time.Duration) {
	if aborts := leaseCommands(reads, "CACHE.ABORT", withDuration(nil, "BACKOFF", backoff)...); aborts != nil {
		c.Client.doAll(context.WithoutCancel(ctx), aborts)
	}
	for _, r := range reads {
		r.token = 0
	}
}

// leaseCommands makes a command for each read that holds a lease.
func leaseCommands[K ID](reads []*read[K], name string, args ...any) (commands [][]any) {
	for _, r := range reads {
		if r.token != 0 {
			commands = append(commands, append([]any{name, r.key, r.token}, args...))
		}
	}
	return commands
}

func (c Cache[K, V]) lease() time.Duration {
	return cmp.Or(c.Lease, 3*time.Second)
}
