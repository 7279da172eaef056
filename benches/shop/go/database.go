package main

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const columns = "id, slug, name, category_id, price"

type product struct {
	ID         int64  `json:"id"`
	Slug       string `json:"slug"`
	Name       string `json:"name"`
	CategoryID int64  `json:"category_id"`
	Price      int64  `json:"price"`
}

// database is the shop with no cache.
type database struct{ pool *pgxpool.Pool }

func openDatabase(url string) (database, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return database{}, err
	}
	config.MinConns, config.MaxConns = 10, 10
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	return database{pool}, err
}

func (db database) product(ctx context.Context, id int64) (*product, error) {
	return db.one(ctx, "SELECT "+columns+" FROM product WHERE id = $1", id)
}

func (db database) category(ctx context.Context, id int64) ([]product, error) {
	rows, _ := db.pool.Query(ctx, "SELECT "+columns+" FROM product WHERE category_id = $1::bigint ORDER BY id LIMIT 20", id)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[product])
}

func (db database) setPrice(ctx context.Context, id, price int64) (*product, error) {
	return db.one(ctx, "UPDATE product SET price = $2 WHERE id = $1 RETURNING "+columns, id, price)
}

func (db database) one(ctx context.Context, query string, args ...any) (*product, error) {
	rows, _ := db.pool.Query(ctx, query, args...)
	p, err := pgx.CollectOneRow(rows, pgx.RowToAddrOfStructByPos[product])
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return p, err
}
