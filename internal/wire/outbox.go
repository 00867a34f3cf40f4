package wire

import (
	"errors"
	"net"
	"os"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
)

const (
	copyBelowBytes = 2 << 10 // smaller pieces are cheaper to copy than to pass as a vector
	keepStageBytes = 64 << 10
	writeStall     = time.Minute
)

// outbox gathers frames for one vectored write.
type outbox struct {
	stage  []byte // prefixes, headers and small bodies
	staged int    // how much of stage is in vector already
	vector net.Buffers
	sent   []func()
	bytes  int
}

func (o *outbox) add(p prefix, header proto.Message, body [][]byte) error {
	start := len(o.stage)
	stage := slices.Grow(o.stage, prefixBytes)[:start+prefixBytes]
	if header != nil {
		var err error
		if stage, err = (proto.MarshalOptions{}).MarshalAppend(stage, header); err != nil {
			return Errorf(Code_CODE_INVALID, "cannot encode the message: %v", err)
		}
	}
	p.headerBytes = uint32(len(stage) - start - prefixBytes)
	for _, piece := range body {
		p.bodyBytes += uint32(len(piece))
	}
	if err := p.check(true); err != nil {
		return err
	}
	p.put(stage[start:])
	o.stage = stage
	for _, piece := range body {
		if len(piece) < copyBelowBytes {
			o.stage = append(o.stage, piece...)
		} else {
			o.seal()
			o.vector = append(o.vector, piece)
		}
	}
	o.bytes += prefixBytes + int(p.headerBytes) + int(p.bodyBytes)
	return nil
}

func (o *outbox) seal() {
	if o.staged < len(o.stage) {
		o.vector = append(o.vector, o.stage[o.staged:])
		o.staged = len(o.stage)
	}
}

// writeTo gives up only on a peer that takes nothing at all, so thin lines work.
func (o *outbox) writeTo(nc net.Conn) error {
	o.seal()
	for rest := o.vector; len(rest) > 0; {
		if err := nc.SetWriteDeadline(time.Now().Add(writeStall)); err != nil {
			return err
		}
		if n, err := rest.WriteTo(nc); err != nil && (n == 0 || !errors.Is(err, os.ErrDeadlineExceeded)) {
			return err
		}
	}
	return nil
}

// reset tells the senders that their bodies are free again.
func (o *outbox) reset() {
	for _, sent := range o.sent {
		sent()
	}
	clear(o.sent)
	clear(o.vector)
	*o = outbox{stage: o.stage[:0], vector: o.vector[:0], sent: o.sent[:0]}
	if cap(o.stage) > keepStageBytes {
		o.stage = nil
	}
}
