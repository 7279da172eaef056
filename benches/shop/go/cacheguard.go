package main

import (
	"context"
	"errors"
	"fmt"

	"cacheguard"

	"github.com/redis/go-redis/v9"
)

// guardedShop tags a category's page with its products, so a new price purges the page that shows it.
type guardedShop struct {
	db         database
	products   cacheguard.Cache[int64, *product]
	categories cacheguard.Cache[int64, []product]
}

func openRedis(url string) (*redis.Client, error) {
	options, err := redis.ParseURL(url)
	if err != nil {
		return nil, err
	}
	return redis.NewClient(options), nil
}

func productCache(client *cacheguard.Client) cacheguard.Cache[int64, *product] {
	return cacheguard.Cache[int64, *product]{Client: client, Prefix: "product:", TTL: lifetime, NotFoundTTL: lifetime, Guard: "products"}
}

func productTag(id int64) string { return fmt.Sprint("product:", id) }

func newGuardedShop(db database, redisURL string) (shop, error) {
	rdb, err := openRedis(redisURL)
	if err != nil {
		return nil, err
	}
	client := cacheguard.New(rdb, cacheguard.Options{})
	categories := cacheguard.Cache[int64, []product]{Client: client, Prefix: "category:", TTL: lifetime}
	categories.RowTags = func(page []product) (tags []string) {
		for _, p := range page {
			tags = append(tags, productTag(p.ID))
		}
		return tags
	}
	return guardedShop{db, productCache(client), categories}, nil
}

func (s guardedShop) product(ctx context.Context, id int64) (*product, error) {
	p, err := s.products.GetOrLoad(ctx, id, s.db.product)
	if errors.Is(err, cacheguard.ErrNotFound) {
		return nil, nil
	}
	return p, err
}

func (s guardedShop) category(ctx context.Context, id int64) ([]product, error) {
	return s.categories.GetOrLoad(ctx, id, s.db.category)
}

func (s guardedShop) setPrice(ctx context.Context, id, price int64) (p *product, err error) {
	client := s.products.Client
	err = client.Write(ctx, func(ctx context.Context) error {
		p, err = s.db.setPrice(ctx, id, price)
		return errors.Join(err, s.products.Invalidate(ctx, id), client.Purge(ctx, productTag(id)))
	})
	return p, err
}
