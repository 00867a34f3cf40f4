package client

import (
	"context"
	"iter"
)

// TypedChange is a Change with its key and value decoded. Deleted has the zero value.
type TypedChange[K, V any] struct {
	Kind ChangeKind
	TypedRecord[K, V]
	mark
}

// Watch is WatchWith for the whole table, from nothing.
func (t Topic[K, V]) Watch(ctx context.Context, c *Client) iter.Seq2[TypedChange[K, V], error] {
	return t.WatchWith(ctx, c, WatchConfig{})
}

// WatchWith is Client.Watch with decoding. A change that cannot be decoded is yielded with its kind,
// its position and an error, and the loop may carry on past it. Any other error is the last thing yielded.
func (t Topic[K, V]) WatchWith(ctx context.Context, c *Client, cfg WatchConfig) iter.Seq2[TypedChange[K, V], error] {
	return func(yield func(TypedChange[K, V], error) bool) {
		for change, err := range c.Watch(ctx, t.name, cfg) {
			typed := TypedChange[K, V]{Kind: change.Kind, mark: change.mark}
			if change.Kind == Deleted {
				typed.TypedRecord, err = NewTopic(t.name, t.keys, absent[V]{}).decode(change.Record)
			} else if change.Key != nil {
				typed.TypedRecord, err = t.decode(change.Record)
			}
			if !yield(typed, err) {
				return
			}
		}
	}
}

// absent stands in for the codec of a tombstone's value, which the topic's own need not handle.
type absent[T any] struct{}

func (absent[T]) Encode(T) ([]byte, error)          { return nil, nil }
func (absent[T]) Decode([]byte) (zero T, err error) { return zero, nil }

// tombstone is the message that deletes a key.
func (t Topic[K, V]) tombstone(key K) (Message, error) {
	m, err := NewTopic(t.name, t.keys, Bytes).Message(key, nil)
	if err == nil && m.Key == nil {
		err = nullKey(t.name)
	}
	return m, err
}

// Lookup is Client.Lookup with decoding.
func (t Topic[K, V]) Lookup(ctx context.Context, c *Client, key K) (value V, found bool, err error) {
	m, err := t.tombstone(key)
	if err != nil {
		return value, false, err
	}
	r, found, err := c.Lookup(ctx, t.name, m.Key)
	if !found {
		return value, false, err
	}
	typed, err := t.decode(r)
	return typed.Value, true, err
}

// Delete removes a key from the table, by sending a null value to the partition where Send puts the key.
func (t Topic[K, V]) Delete(ctx context.Context, c *Client, key K) (Position, error) {
	m, err := t.tombstone(key)
	if err != nil {
		return nowhere, err
	}
	return c.Send(ctx, t.name, m)
}

// Delete buffers a null value for a key, which removes it from the table.
func (w *TypedWriter[K, V]) Delete(ctx context.Context, key K) error {
	m, err := w.topic.tombstone(key)
	if err != nil {
		return err
	}
	return w.raw.Write(ctx, m)
}
