package main

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
)

// asideShop follows the manual of rueidisaside, which locks a key while it loads and keeps copies
// in the process. Missing rows are cached, and keys are deleted after the commit. It has no tags,
// so a new price drops the page of the product's category.
type asideShop struct {
	db    database
	cache rueidisaside.CacheAsideClient
}

func newAsideShop(db database, redisURL string) (shop, error) {
	options, err := rueidis.ParseURL(redisURL)
	if err != nil {
		return nil, err
	}
	cache, err := rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: options})
	return asideShop{db, cache}, err
}

func productKey(id int64) string  { return fmt.Sprint("product:", id) }
func categoryKey(id int64) string { return fmt.Sprint("category:", id) }

func (s asideShop) product(ctx context.Context, id int64) (*product, error) {
	return getAside(ctx, s.cache, productKey(id), id, s.db.product)
}

func (s asideShop) category(ctx context.Context, id int64) ([]product, error) {
	return getAside(ctx, s.cache, categoryKey(id), id, s.db.category)
}

func (s asideShop) setPrice(ctx context.Context, id, price int64) (*product, error) {
	p, err := s.db.setPrice(ctx, id, price)
	if p == nil {
		return nil, err
	}
	client := s.cache.Client()
	return p, client.Do(ctx, client.B().Del().Key(productKey(id), categoryKey(p.CategoryID)).Build()).Error()
}

func getAside[V any](ctx context.Context, cache rueidisaside.CacheAsideClient, key string, id int64, load func(context.Context, int64) (V, error)) (row V, err error) {
	text, err := cache.Get(ctx, lifetime, key, func(ctx context.Context, _ string) (string, error) {
		loaded, err := load(ctx, id)
		if err != nil {
			return "", err
		}
		data, err := json.Marshal(loaded)
		return string(data), err
	})
	if err == nil {
		err = json.Unmarshal([]byte(text), &row)
	}
	return row, err
}
