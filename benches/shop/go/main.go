// Command shop is the Go side of the benchmark: the shop on one cache or another, and a timer of hits.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
)

const lifetime = time.Minute

// shop is what a variant provides. A missing product is nil.
type shop interface {
	product(ctx context.Context, id int64) (*product, error)
	category(ctx context.Context, id int64) ([]product, error)
	setPrice(ctx context.Context, id, price int64) (*product, error)
}

func main() {
	var err error
	switch os.Args[len(os.Args)-1] {
	case "cacheguard":
		err = serve(newGuardedShop)
	case "rueidisaside":
		err = serve(newAsideShop)
	case "hits":
		err = timeHits()
	default:
		err = errors.New("usage: run cacheguard | rueidisaside | hits")
	}
	if err != nil {
		log.Fatal(err)
	}
}

func serve(newShop func(db database, redisURL string) (shop, error)) error {
	db, err := openDatabase(os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	s, err := newShop(db, os.Getenv("REDIS_URL"))
	if err != nil {
		return err
	}
	handle("GET /products/{id}", func(r *http.Request, id int64) (any, error) {
		return found(s.product(r.Context(), id))
	})
	handle("GET /categories/{id}", func(r *http.Request, id int64) (any, error) {
		return s.category(r.Context(), id)
	})
	handle("POST /products/{id}", func(r *http.Request, id int64) (any, error) {
		var edit struct{ Price *int64 }
		if json.NewDecoder(r.Body).Decode(&edit) != nil || edit.Price == nil {
			return nil, errNoPrice
		}
		return found(s.setPrice(r.Context(), id, *edit.Price))
	})
	return http.ListenAndServe("127.0.0.1:"+cmp.Or(os.Getenv("PORT"), "8000"), nil)
}

var errNoPrice = errors.New(`the body must be {"price": n}`)

func found(p *product, err error) (any, error) {
	if p == nil && err == nil {
		return nil, pgx.ErrNoRows
	}
	return p, err
}

func handle(pattern string, answer func(r *http.Request, id int64) (any, error)) {
	http.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
		if err != nil {
			http.NotFound(w, r)
			return
		}
		switch body, err := answer(r, id); {
		case errors.Is(err, pgx.ErrNoRows):
			http.NotFound(w, r)
		case errors.Is(err, errNoPrice):
			http.Error(w, err.Error(), http.StatusBadRequest)
		case err != nil:
			log.Print(err)
			w.WriteHeader(http.StatusInternalServerError)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(body)
		}
	})
}
