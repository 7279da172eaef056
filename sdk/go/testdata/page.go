// The application that README.md speaks of. A test puts the page's snippets into main.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"cacheguard"

	"github.com/redis/go-redis/v9"
)

type Product struct {
	Name     string
	Category int64
}

type Tx struct{ rows map[int64]Product }

func (tx *Tx) Insert(_ context.Context, p Product) (int64, error) {
	tx.rows[99] = p
	return 99, nil
}

type Database struct{ Tx }

func (db *Database) InTransaction(_ context.Context, work func(*Tx) error) error { return work(&db.Tx) }

func (db *Database) Product(_ context.Context, id int64) (Product, error) {
	fmt.Println("load", id)
	return db.rows[id], nil
}

func (db *Database) Products(_ context.Context, ids []int64) (map[int64]Product, error) {
	fmt.Println("load", ids)
	return db.rows, nil
}

func (db *Database) Category(_ context.Context, id int64) (page []Product, _ error) {
	for _, p := range db.rows {
		if p.Category == id {
			page = append(page, p)
		}
	}
	return page, nil
}

func (db *Database) Settle(_ context.Context, invoice, fence int64) error {
	fmt.Println("settle", invoice, fence > 0)
	return nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	ctx, rdb := context.Background(), redis.NewClient(&redis.Options{Addr: os.Args[1]})
	db := &Database{Tx{map[int64]Product{7: {"Pan", 3}, 42: {"Cup", 1}}}}
	must(rdb.Do(ctx, "SEQ.CREATE", "orders", "PREFIX", "A").Result())

	// SNIPPETS

	fmt.Println(product, cart, page, number)
	fmt.Println(must(products.GetOrLoad(ctx, 99, db.Product)), len(must(pages.GetOrLoad(ctx, 3, db.Category))))
}
