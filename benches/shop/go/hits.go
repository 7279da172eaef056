package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"cacheguard"
)

const (
	hitKeys       = 1024
	callsPerRound = 1280
	rounds        = 41
)

// timeHits prints, for each number of callers, the nanoseconds of a hit and of a GET with its decoding.
func timeHits() error {
	ctx := context.Background()
	rdb, err := openRedis(os.Getenv("REDIS_URL"))
	if err != nil {
		return err
	}
	products := productCache(cacheguard.New(rdb, cacheguard.Options{}))
	for id := range int64(hitKeys) {
		row, _ := json.Marshal(product{id, fmt.Sprint("product-", id), fmt.Sprint("Product ", id), 7, 1000})
		err := errors.Join(
			rdb.Set(ctx, fmt.Sprint("plain:", id), row, time.Hour).Err(),
			rdb.Do(ctx, "CACHE.SET", fmt.Sprint(products.Prefix, id), row, "EX", 3600).Err(),
			rdb.Do(ctx, "GUARD.ADD", products.Guard, id).Err())
		if err != nil {
			return err
		}
	}
	if err := rdb.Do(ctx, "GUARD.ARM", products.Guard).Err(); err != nil {
		return err
	}
	miss := func(context.Context, int64) (*product, error) { return nil, errors.New("a miss") }
	sides := [2]func(int64) (*product, error){
		func(id int64) (*product, error) { return products.GetOrLoad(ctx, id, miss) },
		func(id int64) (p *product, err error) {
			data, err := rdb.Get(ctx, "plain:"+strconv.FormatInt(id, 10)).Bytes()
			if err == nil {
				err = json.Unmarshal(data, &p)
			}
			return p, err
		},
	}
	for _, callers := range []int{1, 64} {
		var samples [2][]int64
		for round := range rounds + 1 {
			for turn := range sides {
				side := (round + turn) % 2
				samples[side] = append(samples[side], nanosPerCall(callers, sides[side]))
			}
		}
		// The first round warms up.
		fmt.Println(callers, median(samples[0][1:]), median(samples[1][1:]))
	}
	return nil
}

// nanosPerCall gives each caller its own keys, so that none is answered by another's request.
func nanosPerCall(callers int, get func(int64) (*product, error)) int64 {
	var running sync.WaitGroup
	start := time.Now()
	for caller := range callers {
		running.Go(func() {
			for call := caller; call < callsPerRound; call += callers {
				id := int64(call % hitKeys)
				if p, err := get(id); err != nil || p.ID != id {
					log.Fatalf("product %d: got %v, %v", id, p, err)
				}
			}
		})
	}
	running.Wait()
	return time.Since(start).Nanoseconds() / callsPerRound
}

func median(samples []int64) int64 {
	slices.Sort(samples)
	return samples[len(samples)/2]
}
