package cacheguard

import (
	"context"
	"strconv"
	"strings"
	"sync"
)

const slotCount = 16384

// filter names the guard, or its shard, that knows about a key. It is empty without a guard.
func (c Cache[K, V]) filter(key string) string {
	if c.Guard == "" {
		return ""
	}
	filter := c.Client.options.Prefix + c.Guard
	if c.ShardedGuard {
		filter += "{" + strconv.Itoa(int(shardNumbers()[slot(key)])) + "}"
	}
	return filter
}

// apart reports whether one command can't name both keys.
func (c *Client) apart(filter, key string) bool {
	return c.cluster != nil && slot(filter) != slot(key)
}

// askGuardApart asks a guard in another slot about the reads that missed, and answers those that it
// blocks. A guard that can't be reached blocks nothing.
func (c Cache[K, V]) askGuardApart(ctx context.Context, reads []*read[K]) {
	var asked, blocked []*read[K]
	var checks [][]any
	for _, r := range reads {
		if r.state != leased || c.Guard == "" {
			continue
		}
		if filter := c.filter(r.key); c.Client.apart(filter, r.key) && !c.Client.isDown(ctx, filter) {
			asked, checks = append(asked, r), append(checks, []any{"GUARD.CHECK", filter, r.item})
		}
	}
	for i, verdict := range c.Client.doAll(ctx, checks) {
		if verdict.Val() == "blocked" {
			asked[i].state = answered
			blocked = append(blocked, asked[i])
		} else if err := verdict.Err(); isOutage(err) && ctx.Err() == nil {
			c.Client.noteOutage(c.filter(asked[i].key), err)
		}
	}
	c.abort(ctx, blocked, 0)
}

// shardNumbers has, for each slot, the smallest decimal number that hashes to it.
var shardNumbers = sync.OnceValue(func() *[slotCount]int32 {
	const enoughForEverySlot = 110_000
	var numbers [slotCount]int32
	for n := enoughForEverySlot; n >= 0; n-- {
		numbers[slot(strconv.Itoa(n))] = int32(n)
	}
	return &numbers
})

// slot is the cluster's CRC-16 of a key or its {hash tag}, which go-redis doesn't export.
func slot(key string) uint16 {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		key = tag
	}
	var crc uint16
	for i := range len(key) {
		crc ^= uint16(key[i]) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
	}
	return crc % slotCount
}
