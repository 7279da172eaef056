package cacheguard

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	retryInterval = 100 * time.Millisecond
	// How long, and how many, failed invalidations are retried.
	retryTime  = 5 * time.Minute
	maxRetries = 100_000
)

// outageCodes are the errors of a server that is full, or for now can't serve.
var outageCodes = []string{
	"OOM", "LOADING", "READONLY", "MASTERDOWN", "NOREPLICAS", "MISCONF", "BUSY", "UNBLOCKED",
	"CLUSTERDOWN", "TRYAGAIN", "MOVED", "ASK",
}

// isReply reports whether the error came from the server.
func isReply(err error) bool {
	_, yes := errors.AsType[redis.Error](err)
	return yes
}

// isOutage tells a Redis that is down or full from a mistake, such as WRONGTYPE or a bad password.
func isOutage(err error) bool {
	if reply, yes := errors.AsType[redis.Error](err); yes {
		code, _, _ := strings.Cut(reply.Error(), " ")
		return slices.Contains(outageCodes, code) || redis.IsMaxClientsError(err)
	}
	return err != nil && !errors.Is(err, redis.ErrClosed)
}

// outages has the nodes that are out of reach, so that reads don't each wait for a timeout.
type outages struct {
	nodes    sync.Map
	count    atomic.Int32
	warnedAt atomic.Int64
}

// node identifies the server of a key.
func (c *Client) node(ctx context.Context, key string) (node *redis.Client) {
	if c.cluster != nil {
		node, _ = c.cluster.MasterForKey(ctx, key)
	}
	return node
}

func (c *Client) isDown(ctx context.Context, key string) bool {
	if c.outages.count.Load() == 0 {
		return false
	}
	_, down := c.outages.nodes.Load(c.node(ctx, key))
	return down
}

// noteOutage warns, at most once a second. If the key's node didn't answer, it counts as down until
// a probe for the key gets through.
func (c *Client) noteOutage(key string, cause error) {
	if now := time.Now().Unix(); c.outages.warnedAt.Swap(now) != now {
		c.warn("Redis is down or full, so reads go to the database", "error", cause)
	}
	if isReply(cause) {
		return
	}
	ctx := context.Background()
	node := c.node(ctx, key)
	if _, known := c.outages.nodes.LoadOrStore(node, true); known {
		return
	}
	c.outages.count.Add(1)
	go func() {
		for {
			if err := c.do(ctx, "CACHE.INFO", key).Err(); isReply(err) || !isOutage(err) {
				break
			}
			time.Sleep(retryInterval)
		}
		c.outages.nodes.Delete(node)
		c.outages.count.Add(-1)
	}()
}

// retries has the invalidations, purges and guard adds that are still to reach Redis.
type retries struct {
	mu      sync.Mutex
	until   map[change]time.Time
	running bool
}

// retryLater queues a change that failed, unless it is hopeless.
func (c *Client) retryLater(failed change, cause error, until time.Time) {
	r := &c.retries
	r.mu.Lock()
	defer r.mu.Unlock()
	known, queued := r.until[failed]
	if !isOutage(cause) || time.Now().After(until) || !queued && len(r.until) >= maxRetries {
		c.warn("gave up, so the cache may be wrong", "command", failed.name, "key", failed.key, "error", cause)
		return
	}
	if until.After(known) {
		r.until[failed] = until
	}
	if !r.running {
		r.running = true
		go c.retry()
	}
}

func (c *Client) retry() {
	for r := &c.retries; ; {
		time.Sleep(retryInterval)
		// A change that fails again from now on is queued anew, as this attempt may precede it.
		r.mu.Lock()
		due := r.until
		r.until, r.running = map[change]time.Time{}, len(due) > 0
		r.mu.Unlock()
		if len(due) == 0 {
			return
		}
		changes := slices.Collect(maps.Keys(due))
		_ = c.sendInOrder(context.Background(), changes, func(failed change) time.Time { return due[failed] })
	}
}
