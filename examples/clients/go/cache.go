// The cacheguard read and write recipe for redigo, with redisc on a cluster.

package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/gomodule/redigo/redis"
	"github.com/mna/redisc"
)

const (
	patience = 10 * time.Second
	waitMs   = 2000 // keep this below the connection's read timeout
)

// ErrNotFound is the answer of Read, and of a loader, when there is no such row.
var ErrNotFound = errors.New("not found")

// Pool is a *redis.Pool or a *redisc.Cluster.
type Pool interface{ Get() redis.Conn }

// Cache holds the rows of one table under Prefix+id, behind the filter Guard.
type Cache struct {
	Pool   Pool
	Prefix string
	Guard  string
}

// Read returns the row. One caller at a time loads it.
func (c Cache) Read(id string, load func() ([]byte, error)) ([]byte, error) {
	key := c.Prefix + id
	args := redis.Args{key, "WAIT", waitMs}
	// A cluster keeps the guard in another slot than the key, so it is asked apart.
	if !c.onCluster() {
		args = args.Add("GUARD", c.Guard, id)
	}
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		status, value, number, err := c.lockGet(args)
		switch {
		case err != nil:
			return nil, err
		case status == "hit", status == "stale":
			return value, nil
		case status == "absent", status == "blocked":
			return nil, ErrNotFound
		case status == "load" && c.onCluster() && c.isBlocked(id):
			return nil, c.abort(key, number, ErrNotFound)
		case status == "load", status == "refresh":
			return c.fill(key, number, load)
		}
		time.Sleep(time.Duration(number) * time.Millisecond) // busy
	}
	return nil, fmt.Errorf("%s is still being loaded", key)
}

// Write commits a new or changed row, and drops what was cached of it.
func (c Cache) Write(id string, commit func() error) error {
	if _, err := c.call("GUARD.ADD", c.Guard, id); err != nil {
		return err
	}
	commitErr := commit()
	// A commit that reports an error may still have happened.
	_, err := c.call("CACHE.INVALIDATE", c.Prefix+id)
	if err == nil {
		// A rebuild since the first add may have missed the row.
		_, err = c.call("GUARD.ADD", c.Guard, id)
	}
	if commitErr != nil {
		return commitErr
	}
	return err
}

func (c Cache) lockGet(args redis.Args) (status string, value []byte, number int64, err error) {
	reply, err := redis.Values(c.call("CACHE.LOCKGET", args...))
	if err == nil {
		_, err = redis.Scan(reply, &status, &value, &number)
	}
	return status, value, number, err
}

// A guard that can't be reached blocks nothing.
func (c Cache) isBlocked(id string) bool {
	verdict, err := redis.String(c.call("GUARD.CHECK", c.Guard, id))
	return err == nil && verdict == "blocked"
}

func (c Cache) fill(key string, token int64, load func() ([]byte, error)) ([]byte, error) {
	row, err := load()
	if err == nil {
		_, err = c.call("CACHE.FILL", key, token, row)
		return row, err
	}
	if !errors.Is(err, ErrNotFound) {
		return nil, c.abort(key, token, err)
	}
	if _, err := c.call("CACHE.ABSENT", key, token); err != nil {
		return nil, err
	}
	return nil, ErrNotFound
}

// abort gives the lease back and returns cause. If that fails, the lease runs out by itself.
func (c Cache) abort(key string, token int64, cause error) error {
	_, _ = c.call("CACHE.ABORT", key, token)
	return cause
}

func (c Cache) onCluster() bool {
	_, yes := c.Pool.(*redisc.Cluster)
	return yes
}

// call takes a connection for each command, since redisc ties it to the node of its first key.
func (c Cache) call(name string, args ...any) (any, error) {
	conn := c.Pool.Get()
	defer conn.Close()
	if !c.onCluster() {
		return conn.Do(name, args...)
	}
	redirected, err := redisc.RetryConn(conn, 5, 100*time.Millisecond)
	if err != nil {
		return nil, err
	}
	return redirected.Do(name, args...)
}
