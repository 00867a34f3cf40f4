package importer

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/millrace-io/millrace/client"
	"github.com/millrace-io/millrace/internal/tabular"
)

const (
	blockBytes  = 256 << 10
	blocksAhead = 64 // keeps the parser busy through a commit
	// An open transaction holds back the topic's readers and may time out, so each is sized to take about this long.
	transactionTime = 500 * time.Millisecond
	maxTransaction  = 256 // blocks
	// maxNamesBytes keeps the names of a very wide table from overflowing a record of the ledger.
	maxNamesBytes = 128 << 10
)

// block is rows on their way from the parser to the cluster.
type block struct {
	data    []byte // keys and values
	records []span
	rows    rows // of the file, through this block
}

// span is the sizes of a record's parts. key is -1 for none.
type span struct {
	key, value int
	time       time.Time
}

func (b *block) add(row *tabular.Row) {
	s := span{len(row.Key), len(row.Value), row.Time}
	if row.Key == nil {
		s.key = -1
	}
	b.data, b.records = append(append(b.data, row.Key...), row.Value...), append(b.records, s)
}

// send parses in one goroutine and writes in another. The rows above a line that stops the parser are still committed.
func (r *run) send(ctx context.Context, s *start) error {
	full, free := make(chan *block, blocksAhead), make(chan *block, blocksAhead+3)
	parsing, stop := context.WithCancel(ctx)
	var parser sync.WaitGroup
	var parseErr error
	from, names := s.rows, r.newNames()
	parser.Go(func() {
		defer close(full)
		parseErr = r.parse(parsing, from, s.first, full, free)
	})
	err := r.write(ctx, &s.entry, names, full, free)
	stop()
	parser.Wait()
	if err != nil {
		return err
	}
	return parseErr
}

func (r *run) parse(ctx context.Context, sofar rows, b *block, full chan<- *block, free <-chan *block) error {
	var row tabular.Row
	skipBelow := int64(0)
	if sofar.Count == 0 {
		skipBelow = r.NewFrom
	}
	for {
		bad, err := r.next(&row)
		switch {
		case err != nil:
		case bad != nil:
			if sofar.afterBad = true; bad.Line >= skipBelow {
				r.report(bad)
			}
		case row.Line < skipBelow:
			sofar.add(&row)
			r.Skipped++
		default:
			sofar.add(&row)
			b.add(&row)
		}
		if err == nil && len(b.data) < blockBytes {
			if (bad != nil || len(b.data) == 0) && ctx.Err() != nil {
				return ctx.Err()
			}
			continue
		}
		// Skipped rows are worth an entry even if none follows them, so that the file can go on growing.
		if b.rows = sofar; len(b.records) > 0 || r.Skipped > 0 && r.Skipped == sofar.Count {
			select {
			case full <- b:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		select {
		case b = <-free:
			b.data, b.records = b.data[:0], b.records[:0]
		default:
			b = &block{}
		}
	}
}

func (r *run) write(ctx context.Context, e *entry, names []string, full <-chan *block, free chan<- *block) error {
	id := r.ledger.transactionalID(e.Lock)
	e.Witness.TopicID, e.Witness.LedgerID = r.topic.ID, r.ledger.own.ID
	var partition *int
	if !r.Keyed { // one partition keeps the rows in order
		partition = new(int(e.Lock % uint64(r.topic.Partitions)))
	}
	for size := 4; ; {
		b, more := <-full
		if !more {
			return nil
		}
		began, records := time.Now(), int64(0)
		err := r.client.Transact(ctx, id, func(tx *client.Tx) error {
			for n := 1; more; n++ {
				if err := r.writeBlock(ctx, tx, b, partition, e); err != nil {
					return err
				}
				records, e.rows = records+int64(len(b.records)), b.rows
				if free <- b; n == size {
					break
				}
				b, more = <-full
			}
			// The entry goes last, so that the ledger's readers are held back only for the commit.
			if err := tx.Flush(ctx); err != nil {
				return err
			}
			if names != nil && r.Imported == 0 {
				if err := r.ledger.put(ctx, tx, columnsKey, columns{r.topic.ID, names}); err != nil {
					return err
				}
			}
			return r.ledger.put(ctx, tx, e.ID, e)
		})
		if err != nil {
			return err
		}
		r.Imported = r.Stored.Add(records)
		size = max(1, min(int(time.Duration(size)*transactionTime/max(time.Since(began), 1)), 4*size, maxTransaction))
	}
}

func (r *run) writeBlock(ctx context.Context, tx *client.Tx, b *block, partition *int, e *entry) error {
	data := b.data
	for i, s := range b.records {
		m := client.Message{Timestamp: s.time, Partition: partition}
		if s.key >= 0 {
			m.Key, data = data[:s.key], data[s.key:]
		}
		if m.Value, data = data[:s.value], data[s.value:]; i == 0 && e.Witness.Value == 0 {
			e.Witness.Value = xxhash.Sum64(m.Value)
			m.OnAck = func(at client.Position, _ error) { e.Witness.Partition, e.Witness.Offset = at.Partition, at.Offset }
		}
		if err := tx.Write(ctx, r.Topic, m); err != nil {
			return err
		}
	}
	return nil
}

// newNames returns the file's columns, unless the ledger has them already.
func (r *run) newNames() (names []string) {
	for _, c := range r.file.Layout().Columns {
		names = append(names, c.Name)
	}
	if slices.Equal(names, r.ledger.columns) || len(strings.Join(names, "")) > maxNamesBytes {
		return nil
	}
	return names
}
