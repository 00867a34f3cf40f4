package client

import (
	"bytes"
	"iter"
	"slices"
	"time"
)

// row is the latest value of a key in one partition. It shares no memory with a batch.
type row struct {
	key       string
	value     []byte // nil once the row is replaced or deleted
	headers   []Header
	offset    int64
	millis    int64
	partition int
	rival     *row // the same key in another partition, which this row beats
}

func (r *row) beats(other *row) bool {
	return r.millis > other.millis || r.millis == other.millis && r.partition > other.partition
}

func (r *row) record() Record {
	return Record{r.partition, r.offset, time.UnixMilli(r.millis), []byte(r.key), r.value, r.headers}
}

// rows is a table. A record replaces or deletes its key's row in its own partition only. That
// makes the table a function of what compaction keeps, whichever partitions a key is in.
type rows struct {
	winners map[string]*row
	shelves []shelf // by partition
}

// shelf has a partition's rows in the order of their offsets. About half may be dead.
type shelf struct {
	rows []*row
	live int
}

// apply takes in a record with a key, and returns the key's winning row before and after.
func (t *rows) apply(r Record) (before, after *row) {
	before = t.winners[string(r.Key)]
	after = t.without(before, r.Partition)
	if r.Value != nil {
		added := &row{value: bytes.Clone(r.Value), offset: r.Offset, millis: r.Timestamp.UnixMilli(), partition: r.Partition}
		if before != nil {
			added.key = before.key
		} else {
			added.key = string(r.Key)
		}
		for _, h := range r.Headers {
			added.headers = append(added.headers, Header{Key: h.Key, Value: bytes.Clone(h.Value)})
		}
		link := &after
		for *link != nil && (*link).beats(added) {
			link = &(*link).rival
		}
		added.rival, *link = *link, added
		s := &t.shelves[r.Partition]
		s.rows, s.live = append(s.rows, added), s.live+1
	}
	if after == nil {
		delete(t.winners, string(r.Key))
	} else {
		t.winners[after.key] = after
	}
	return before, after
}

// without takes a partition's row out of a list of rivals.
func (t *rows) without(list *row, partition int) *row {
	for link := &list; *link != nil; link = &(*link).rival {
		if r := *link; r.partition == partition {
			*link, r.rival, r.value, r.headers = r.rival, nil, nil, nil
			s := &t.shelves[partition]
			if s.live--; len(s.rows) > 2*s.live+64 {
				s.rows = slices.DeleteFunc(s.rows, func(r *row) bool { return r.value == nil })
			}
			break
		}
	}
	return list
}

// drop deletes all the rows of a partition.
func (t *rows) drop(partition int) {
	for _, r := range slices.Clone(t.shelves[partition].rows) {
		t.apply(Record{Partition: partition, Key: []byte(r.key)})
	}
}

// all yields the winning row of each key, by partition and offset.
func (t *rows) all() iter.Seq[*row] {
	live := 0
	for _, s := range t.shelves {
		live += s.live
	}
	contested := live > len(t.winners)
	return func(yield func(*row) bool) {
		for _, s := range t.shelves {
			for _, r := range s.rows {
				if r.value != nil && (!contested || t.winners[r.key] == r) && !yield(r) {
					return
				}
			}
		}
	}
}
