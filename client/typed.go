package client

import (
	"context"
	"encoding/json"
	"iter"
	"time"
)

// Codec converts keys or values to and from bytes. A null key or value is passed as nil.
type Codec[T any] interface {
	Encode(T) ([]byte, error)
	Decode([]byte) (T, error)
}

var (
	// String stores a string's bytes, and reads null as the empty string.
	String Codec[string] = stringCodec{}
	// Bytes stores bytes as they are, with nil as null.
	Bytes Codec[[]byte] = bytesCodec{}
)

// JSON stores a T with encoding/json, and reads null as the zero T.
func JSON[T any]() Codec[T] { return jsonCodec[T]{} }

type (
	stringCodec      struct{}
	bytesCodec       struct{}
	jsonCodec[T any] struct{}
)

func (stringCodec) Encode(s string) ([]byte, error) { return []byte(s), nil }
func (stringCodec) Decode(b []byte) (string, error) { return string(b), nil }
func (bytesCodec) Encode(b []byte) ([]byte, error)  { return b, nil }
func (bytesCodec) Decode(b []byte) ([]byte, error)  { return b, nil }
func (jsonCodec[T]) Encode(v T) ([]byte, error)     { return json.Marshal(v) }

func (jsonCodec[T]) Decode(b []byte) (v T, err error) {
	if b != nil {
		err = json.Unmarshal(b, &v)
	}
	return v, err
}

// Topic is a topic's name and the types of its keys and values.
type Topic[K, V any] struct {
	name   string
	keys   Codec[K]
	values Codec[V]
}

// NewTopic declares the types of a topic. It does not create the topic.
func NewTopic[K, V any](name string, keys Codec[K], values Codec[V]) Topic[K, V] {
	return Topic[K, V]{name: name, keys: keys, values: values}
}

// Name is the topic's name.
func (t Topic[K, V]) Name() string { return t.name }

// Message encodes a key and a value, for a caller who wants to add headers or a timestamp.
func (t Topic[K, V]) Message(key K, value V) (m Message, err error) {
	if m.Key, err = t.keys.Encode(key); err != nil {
		return Message{}, fail(Refused, err, "encode a key for topic %q: %v", t.name, err)
	}
	if m.Value, err = t.values.Encode(value); err != nil {
		return Message{}, fail(Refused, err, "encode a value for topic %q: %v", t.name, err)
	}
	return m, nil
}

// Send writes one record, as Client.Send does.
func (t Topic[K, V]) Send(ctx context.Context, c *Client, key K, value V) (Position, error) {
	m, err := t.Message(key, value)
	if err != nil {
		return nowhere, err
	}
	return c.Send(ctx, t.name, m)
}

// TypedWriter is a Writer that encodes its keys and values.
type TypedWriter[K, V any] struct {
	topic Topic[K, V]
	raw   *Writer
}

// Writer returns a writer with the default settings.
func (t Topic[K, V]) Writer(c *Client) *TypedWriter[K, V] { return t.WriterWith(c, WriterConfig{}) }

// WriterWith returns a writer with the given settings.
func (t Topic[K, V]) WriterWith(c *Client, cfg WriterConfig) *TypedWriter[K, V] {
	return &TypedWriter[K, V]{topic: t, raw: c.Writer(t.name, cfg)}
}

// Write buffers one record, as Writer.Write does.
func (w *TypedWriter[K, V]) Write(ctx context.Context, key K, value V) error {
	m, err := w.topic.Message(key, value)
	if err != nil {
		return err
	}
	return w.raw.Write(ctx, m)
}

// Flush is Writer.Flush.
func (w *TypedWriter[K, V]) Flush(ctx context.Context) error { return w.raw.Flush(ctx) }

// Close is Writer.Close.
func (w *TypedWriter[K, V]) Close(ctx context.Context) error { return w.raw.Close(ctx) }

// TypedRecord is a Record with its key and value decoded.
type TypedRecord[K, V any] struct {
	Partition int
	Offset    int64
	Timestamp time.Time
	Key       K
	Value     V
	Headers   []Header
}

// Read is Client.Read with decoding. A record that cannot be decoded is yielded with its position
// and an error, and the loop may carry on past it, as past a *MissedError.
// Any other error is the last thing yielded.
func (t Topic[K, V]) Read(ctx context.Context, c *Client, cfg ReadConfig) iter.Seq2[TypedRecord[K, V], error] {
	return func(yield func(TypedRecord[K, V], error) bool) {
		for r, err := range c.Read(ctx, t.name, cfg) {
			var typed TypedRecord[K, V]
			if err == nil {
				typed, err = t.decode(r)
			}
			if !yield(typed, err) {
				return
			}
		}
	}
}

func (t Topic[K, V]) decode(r Record) (typed TypedRecord[K, V], err error) {
	typed = TypedRecord[K, V]{Partition: r.Partition, Offset: r.Offset, Timestamp: r.Timestamp, Headers: r.Headers}
	part := "key"
	if typed.Key, err = t.keys.Decode(r.Key); err == nil {
		part = "value"
		typed.Value, err = t.values.Decode(r.Value)
	}
	if err != nil {
		err = fail(Refused, err, "decode the %s at offset %d of topic %q, partition %d: %v", part, r.Offset, t.name, r.Partition, err)
	}
	return typed, err
}
