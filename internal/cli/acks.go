package cli

import (
	"bufio"
	"fmt"
	"strconv"
	"sync"

	"github.com/millrace-io/millrace/client"
)

// ackPrinter prints acknowledgements at once, yet many to a write when they come in bursts.
type ackPrinter struct {
	mu      sync.Mutex
	out     *bufio.Writer
	dirty   chan struct{}
	flusher sync.WaitGroup
}

func newAckPrinter(out *bufio.Writer, fail func(error)) *ackPrinter {
	p := &ackPrinter{out: out, dirty: make(chan struct{}, 1)}
	p.flusher.Go(func() {
		for range p.dirty {
			p.mu.Lock()
			err := out.Flush()
			p.mu.Unlock()
			if err != nil {
				fail(fmt.Errorf("cannot print acknowledgements: %w", err))
			}
		}
	})
	return p
}

func (p *ackPrinter) print(line int64, pos client.Position) {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := p.out.Buffered() == 0
	b := strconv.AppendInt(append(p.out.AvailableBuffer(), `{"line":`...), line, 10)
	b = strconv.AppendInt(append(b, `,"partition":`...), int64(pos.Partition), 10)
	b = strconv.AppendInt(append(b, `,"offset":`...), pos.Offset, 10)
	if _, err := p.out.Write(append(b, "}\n"...)); idle || err != nil {
		select {
		case p.dirty <- struct{}{}:
		default:
		}
	}
}

func (p *ackPrinter) close() {
	close(p.dirty)
	p.flusher.Wait()
}
