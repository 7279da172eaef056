// Command users reads and writes through cacheguard. A directory of files stands in for a table.
package main

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/gomodule/redigo/redis"
	"github.com/mna/redisc"
)

func setting(name, fallback string) string {
	if value := os.Getenv(name); value != "" {
		return value
	}
	return fallback
}

func rowPath(id string) string {
	return filepath.Join(setting("USERS_DIR", "."), id)
}

func selectUser(id string) ([]byte, error) {
	fmt.Fprintln(os.Stderr, "loading", id)
	row, err := os.ReadFile(rowPath(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotFound
	}
	return row, err
}

func saveUser(id, name string) error {
	draft := fmt.Sprintf("%s.%d", rowPath(id), os.Getpid())
	if err := os.WriteFile(draft, []byte(name), 0o644); err != nil {
		return err
	}
	return os.Rename(draft, rowPath(id))
}

func newPool(address string, options ...redis.DialOption) (*redis.Pool, error) {
	dial := func() (redis.Conn, error) { return redis.Dial("tcp", address, options...) }
	return &redis.Pool{MaxIdle: 16, Dial: dial}, nil
}

func connect() (Pool, error) {
	address := net.JoinHostPort(setting("REDIS_HOST", "127.0.0.1"), setting("REDIS_PORT", "6379"))
	if os.Getenv("REDIS_CLUSTER") == "" {
		return newPool(address)
	}
	cluster := &redisc.Cluster{StartupNodes: []string{address}, CreatePool: newPool}
	return cluster, cluster.Refresh()
}

func isID(text string) bool {
	_, err := strconv.ParseUint(text, 10, 64)
	return err == nil
}

func run(args []string) error {
	pool, err := connect()
	if err != nil {
		return err
	}
	users := Cache{Pool: pool, Prefix: "app:user:", Guard: "app:users"}
	switch {
	case len(args) == 2 && args[0] == "get" && isID(args[1]):
		row, err := users.Read(args[1], func() ([]byte, error) { return selectUser(args[1]) })
		if errors.Is(err, ErrNotFound) {
			row = []byte("not found")
		} else if err != nil {
			return err
		}
		_, err = fmt.Printf("%s\n", row)
		return err
	case len(args) == 3 && args[0] == "put" && isID(args[1]):
		return users.Write(args[1], func() error { return saveUser(args[1], args[2]) })
	}
	return errors.New("usage: users get ID | put ID NAME")
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}
