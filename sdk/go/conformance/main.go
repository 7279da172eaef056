// Command conformance turns the lines of the suite in tests/languages into calls of the library.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"cacheguard"

	"github.com/redis/go-redis/v9"
)

type millis int64

func (m millis) duration() time.Duration { return time.Duration(m) * time.Millisecond }

// message is a request, or the answer to an ask.
type message struct {
	ID, Target, Answer int64
	Op, Key, Tag       string
	Keys, Tags         []string
	Rows               map[string]any
	Get, Error         *string

	Mode, Prefix, Guard string
	Ports               []int
	Resp, Budget        int
	Sharded             bool
	MaxLoads            int    `json:"max_loads"`
	TTL                 millis `json:"ttl_ms"`
	Wait                millis `json:"wait_ms"`
	Lifetime            millis `json:"lifetime_ms"`
	Absent              millis `json:"absent_ms"`
	Stale               millis `json:"stale_ms"`
	Lease               millis `json:"lease_ms"`
}

type line = map[string]any

type program struct {
	redis   redis.UniversalClient
	cache   cacheguard.Cache[string, any]
	output  sync.Mutex
	asks    atomic.Int64
	answers sync.Map // by ask: chan message
	cancels sync.Map // by request: context.CancelFunc
}

func main() {
	var p program
	input := json.NewDecoder(os.Stdin)
	input.UseNumber()
	for {
		var m message
		if err := input.Decode(&m); err == io.EOF {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		switch m.Op {
		case "":
			if answer, waiting := p.answers.LoadAndDelete(m.Answer); waiting {
				answer.(chan message) <- m
			}
		case "open":
			p.open(m)
			p.print(line{"id": m.ID, "ok": true})
		default:
			ctx, cancel := context.WithCancel(context.Background())
			p.cancels.Store(m.ID, cancel)
			go p.serve(ctx, m, p.cache)
		}
	}
}

func (p *program) open(m message) {
	if p.redis != nil {
		_ = p.redis.Close()
	}
	options := &redis.UniversalOptions{Protocol: m.Resp, IsClusterMode: m.Mode == "cluster"}
	for _, port := range m.Ports {
		options.Addrs = append(options.Addrs, fmt.Sprintf("127.0.0.1:%d", port))
	}
	if m.Mode == "sentinel" {
		options.MasterName = "main"
	}
	p.redis = redis.NewUniversalClient(options)
	p.cache = cacheguard.Cache[string, any]{
		Client:       cacheguard.New(p.redis, cacheguard.Options{Prefix: m.Prefix, MaxDirectLoads: m.MaxLoads}),
		TTL:          m.Lifetime.duration(),
		NotFoundTTL:  m.Absent.duration(),
		Stale:        m.Stale.duration(),
		Lease:        m.Lease.duration(),
		Wait:         m.Wait.duration(),
		Guard:        m.Guard,
		ShardedGuard: m.Sharded,
		Budget:       "database",
		MaxLoads:     m.Budget,
	}
}

func (p *program) serve(ctx context.Context, m message, cache cacheguard.Cache[string, any]) {
	if len(m.Tags) > 0 {
		cache.Tags = func(string) []string { return m.Tags }
	} else {
		cache.RowTags = tagsOf
	}
	result, err := request{p, m, cache}.run(ctx)
	p.cancel(m.ID)
	if err != nil {
		p.print(line{"id": m.ID, "error": err.Error()})
	} else {
		p.print(line{"id": m.ID, "ok": result})
	}
}

func (p *program) cancel(id int64) {
	if cancel, running := p.cancels.LoadAndDelete(id); running {
		cancel.(context.CancelFunc)()
	}
}

func (p *program) print(l line) {
	p.output.Lock()
	defer p.output.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(l); err != nil {
		log.Fatal(err)
	}
}

func tagsOf(row any) (tags []string) {
	object, _ := row.(map[string]any)
	list, _ := object["tags"].([]any)
	for _, tag := range list {
		tags = append(tags, fmt.Sprint(tag))
	}
	return tags
}

type request struct {
	*program
	message
	cache cacheguard.Cache[string, any]
}

func (r request) run(ctx context.Context) (any, error) {
	client := r.cache.Client
	switch r.Op {
	case "get":
		return r.get(ctx, r.Key)
	case "batch":
		return r.batch(ctx)
	case "write":
		return true, client.Write(ctx, func(ctx context.Context) error {
			if err := errors.Join(r.cache.Add(ctx, r.Key), client.Purge(ctx, r.Tags...)); err != nil {
				return err
			}
			_, err := r.ask(ctx, line{})
			return err
		})
	case "invalidate":
		return true, r.cache.Invalidate(ctx, r.Key)
	case "purge":
		return true, client.Purge(ctx, r.Tag)
	case "lock":
		return r.lock(ctx)
	case "next":
		return client.Next(ctx, r.Key)
	case "cancel":
		r.cancel(r.Target)
		return true, nil
	}
	return nil, fmt.Errorf("unknown op %q", r.Op)
}

func (r request) get(ctx context.Context, key string) (any, error) {
	row, err := r.cache.GetOrLoad(ctx, key, func(ctx context.Context, key string) (any, error) {
		answer, err := r.ask(ctx, line{"keys": []string{key}})
		if answer.Get != nil {
			return r.get(ctx, *answer.Get)
		}
		return answer.Rows[key], err
	})
	if errors.Is(err, cacheguard.ErrNotFound) {
		return nil, nil
	}
	return row, err
}

func (r request) batch(ctx context.Context) ([]any, error) {
	rows, err := r.cache.GetOrLoadMany(ctx, r.Keys, func(ctx context.Context, keys []string) (map[string]any, error) {
		answer, err := r.ask(ctx, line{"keys": keys})
		return answer.Rows, err
	})
	ordered := make([]any, len(r.Keys))
	for i, key := range r.Keys {
		ordered[i] = rows[key]
	}
	return ordered, err
}

func (r request) lock(ctx context.Context) (bool, error) {
	options := cacheguard.LockOptions{TTL: r.TTL.duration(), Wait: r.Wait.duration()}
	err := r.cache.Client.WithLock(ctx, r.Key, options, func(ctx context.Context, fence int64) error {
		_, err := r.ask(ctx, line{"fence": fmt.Sprint(fence)})
		if errors.Is(context.Cause(ctx), cacheguard.ErrLockLost) {
			r.print(line{"id": r.ID, "lost": true})
		}
		return err
	})
	if errors.Is(err, cacheguard.ErrBusy) {
		return false, nil
	}
	return true, err
}

func (r request) ask(ctx context.Context, question line) (message, error) {
	number, answer := r.asks.Add(1), make(chan message, 1)
	r.answers.Store(number, answer)
	question["id"], question["ask"] = r.ID, number
	r.print(question)
	select {
	case m := <-answer:
		if m.Error != nil {
			return m, errors.New(*m.Error)
		}
		return m, nil
	case <-ctx.Done():
		return message{}, ctx.Err()
	}
}
