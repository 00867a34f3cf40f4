package raftlog

import (
	"bytes"
	"errors"
	"reflect"
	"testing"

	"github.com/hashicorp/raft"
)

// The fuzzer cannot guess a checksum, so most targets put one on for it.

// sampleRig has one segment of all kinds of entry, and a snapshot in the middle of it.
func sampleRig(t testing.TB) *rig {
	r := newRig(t)
	r.store(r.draft(2, 10, false).withBare(3, raft.LogNoop, nil).withBare(3, raft.LogConfiguration, []byte("voters")))
	r.save(4, keepNone)
	return r
}

func sealedBody(b []byte) []byte { return b[8 : len(b)-4] }

func FuzzParseEntry(f *testing.F) {
	for _, w := range sampleRig(f).entries {
		f.Add(w.encoded(), true)
	}
	f.Fuzz(func(t *testing.T, b []byte, mend bool) {
		if b = bytes.Clone(b); mend && entryBytes(b) <= int64(len(b)) {
			be.PutUint32(b, Checksum(b[4:entryPrefixBytes+be.Uint32(b[4:])]))
		}
		e, rest, err := ParseEntry(b)
		if err != nil {
			return
		}
		again, over, err := ParseEntry(append(EncodeHead(&e), e.Extensions...))
		if err != nil || len(over) > 0 || !reflect.DeepEqual(e, again) || len(b)-len(rest) != entryPrefixBytes+len(e.Data)+len(e.Extensions) {
			t.Fatalf("%+v came back as %+v: %v", e, again, err)
		}
	})
}

func FuzzParseEnvelope(f *testing.F) {
	f.Add(sampleRig(f).entries[0].Data)
	f.Fuzz(func(t *testing.T, b []byte) {
		env, err := ParseEnvelope(b)
		if err != nil {
			return
		}
		again := env
		again.stamps = nil
		for s := range env.Stamps() {
			again.AddStamp(s)
		}
		if !bytes.Equal(again.Encode(), b) {
			t.Fatalf("%x came back as %x", b, again.Encode())
		}
	})
}

func FuzzUnseal(f *testing.F) {
	f.Add(Seal("TEST", []byte("body")))
	f.Fuzz(func(t *testing.T, b []byte) {
		body, err := Unseal("TEST", b)
		if err == nil && !bytes.Equal(Seal("TEST", body), b) || err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNewerFormat) {
			t.Fatalf("%x gave %x, %v", b, body, err)
		}
		if body, err = Unseal("TEST", Seal("TEST", b)); err != nil || !bytes.Equal(body, b) {
			t.Fatalf("%x came back as %x, %v", b, body, err)
		}
	})
}

func FuzzSnapshot(f *testing.F) {
	f.Add(sealedBody(founding.Bare().Encode()))
	f.Add(sealedBody(sampleRig(f).Snapshot().Encode()))
	f.Fuzz(func(t *testing.T, body []byte) {
		file := Seal(snapshotMagic, body)
		s, err := DecodeSnapshot(file)
		if err != nil {
			wantError(t, err, ErrDamaged)
			return
		}
		if !bytes.Equal(s.Encode(), file) {
			t.Fatalf("%x came back as %x", file, s.Encode())
		}
		// Whatever it says of the segment, the records are the true ones or none.
		r := sampleRig(t)
		check(t, WriteSnapshot(r.disk.Mount(), testDir, s))
		if err := r.reopen(); err != nil {
			wantError(t, err, ErrDamaged)
		} else if run, err := r.Read(0, 2, 0); err == nil {
			check(t, r.entries.matchBatches(run, 0))
		}
	})
}

func FuzzIndex(f *testing.F) {
	r := newRig(f)
	r.addSegments(1, 3, indexIntervalBytes)
	r.addSegments(1, 1, 1)
	r.save(5, keepNone)
	name := r.path(Name{Base: 2}, indexExt)
	f.Add(sealedBody(r.readFile(name)))
	f.Fuzz(func(t *testing.T, body []byte) {
		r.t = t
		r.writeFile(name, Seal(indexMagic, body))
		check(t, r.reopen())
		for offset := range r.entries.end() {
			if run, err := r.Read(offset, r.entries.end(), 0); err != nil {
				wantError(t, err, ErrDamaged)
			} else {
				check(t, r.entries.matchBatches(run, offset))
			}
		}
	})
}

// FuzzRecover puts any bytes after the synced entries, and in the segment that would follow.
func FuzzRecover(f *testing.F) {
	r := sampleRig(f)
	r.term = 3
	next := r.draft(1, 10, false).at(6).encoded()
	f.Add(next, []byte(nil))
	f.Add([]byte(nil), append(r.header(emptySegment(6, 2)), next...))
	f.Fuzz(func(t *testing.T, end, following []byte) {
		r := sampleRig(t)
		name := r.path(Name{Base: 2}, segmentExt)
		r.writeFile(name, append(r.readFile(name), end...))
		r.writeFile(r.path(Name{Base: 6}, segmentExt), following)
		err := r.reopen()
		if errors.Is(err, errOtherSegment) || errors.Is(err, ErrNewerFormat) {
			return
		}
		check(t, err)
		check(t, r.entries.readAll(r.Log))
		last := r.Last()
		r.disk.PowerCut()
		if check(t, r.reopen()); r.Last() != last {
			t.Fatalf("the log ended at %v, and then at %v", last, r.Last())
		}
	})
}
