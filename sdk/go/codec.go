package cacheguard

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"sync"
)

// Codec turns rows into bytes and back.
type Codec interface {
	Marshal(row any) ([]byte, error)
	Unmarshal(data []byte, row any) error
}

type jsonCodec struct{}

// Marshal writes a nil slice or map as an empty one, since other languages read null as no row.
func (jsonCodec) Marshal(row any) ([]byte, error) {
	_, custom := row.(json.Marshaler)
	switch value := reflect.ValueOf(row); {
	case custom:
	case value.Kind() == reflect.Slice && value.IsNil():
		row = reflect.MakeSlice(value.Type(), 0, 0).Interface()
	case value.Kind() == reflect.Map && value.IsNil():
		row = reflect.MakeMap(value.Type()).Interface()
	}
	return json.Marshal(row)
}

// Unmarshal gives an untyped number as a [json.Number], since a float64 would round a large id.
func (jsonCodec) Unmarshal(data []byte, row any) error {
	// Only a Decoder can do that, but it takes longer.
	if !isUntyped(reflect.TypeOf(row)) {
		return json.Unmarshal(data, row)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(row); err != nil {
		return err
	}
	if len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0 {
		return errors.New("text follows the JSON value")
	}
	return nil
}

var untypedTypes sync.Map

// isUntyped reports whether a type has an interface, such as any, anywhere in it.
func isUntyped(t reflect.Type) bool {
	untyped, known := untypedTypes.Load(t)
	if !known {
		untyped = hasInterface(t, map[reflect.Type]bool{})
		untypedTypes.Store(t, untyped)
	}
	return untyped.(bool)
}

func hasInterface(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return hasInterface(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if hasInterface(field.Type, seen) {
				return true
			}
		}
	}
	return t.Kind() == reflect.Interface
}

func (c Cache[K, V]) codec() Codec {
	if c.Codec == nil {
		return jsonCodec{}
	}
	return c.Codec
}

// decode gives each caller a row of its own, which is the same whether it hit or loaded.
func (c Cache[K, V]) decode(r *read[K]) (V, error) {
	var row V
	if err := c.codec().Unmarshal([]byte(r.value), &row); err != nil {
		return *new(V), fmt.Errorf("cacheguard: decoding %q: %w", r.key, err)
	}
	return row, nil
}
