package cacheguard

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
)

// flight is the callers in this process that wait for one key. They take turns to ask the server.
// A caller may reuse an answer only if it was asked for after the caller arrived: an earlier one may
// be from before a write that the caller has seen.
type flight struct {
	turn    chan struct{}
	asks    atomic.Uint64
	latest  atomic.Pointer[sharedAnswer]
	callers int // guarded by flights.mu
}

type sharedAnswer struct {
	answer
	asked uint64 // the flight's count of asks, this one included
}

// flightKey has the options that change which answers a caller accepts.
type flightKey struct {
	key, guard string
	noStale    bool
}

type flights struct {
	mu    sync.Mutex
	byKey map[flightKey]*flight
}

// join also returns how many asks came before this caller.
func (all *flights) join(key flightKey) (*flight, uint64) {
	all.mu.Lock()
	defer all.mu.Unlock()
	f := all.byKey[key]
	if f == nil {
		f = &flight{turn: make(chan struct{}, 1)}
		all.byKey[key] = f
	}
	f.callers++
	return f, f.asks.Load()
}

func (all *flights) leave(key flightKey, f *flight) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if f.callers--; f.callers == 0 {
		delete(all.byKey, key)
	}
}

// nestedReads tracks the reads that loaders make, to refuse one that would wait for itself.
type nestedReads struct {
	mu      sync.Mutex
	reading map[string][]*[]string // for each key, the keys that its loaders are reading
}

func (n *nestedReads) enter(loading, wanted []string) (leave func(), err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if key, found := n.reaches(wanted, loading); found {
		return nil, fmt.Errorf("cacheguard: the loader of %q reads its own key", key)
	}
	for _, key := range loading {
		n.reading[key] = append(n.reading[key], &wanted)
	}
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		for _, key := range loading {
			n.reading[key] = slices.DeleteFunc(n.reading[key], func(read *[]string) bool { return read == &wanted })
			if len(n.reading[key]) == 0 {
				delete(n.reading, key)
			}
		}
	}, nil
}

// reaches finds a target that is one of the keys, or that their loaders wait for.
func (n *nestedReads) reaches(keys, targets []string) (string, bool) {
	seen := map[*[]string]bool{}
	for queue := slices.Clone(keys); len(queue) > 0; queue = queue[1:] {
		if slices.Contains(targets, queue[0]) {
			return queue[0], true
		}
		for _, read := range n.reading[queue[0]] {
			if !seen[read] {
				seen[read] = true
				queue = append(queue, *read...)
			}
		}
	}
	return "", false
}
