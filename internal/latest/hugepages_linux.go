package latest

import "golang.org/x/sys/unix"

// preferHugePages spares random lookups most of their TLB misses. It is only a hint.
func preferHugePages(mem []byte) { _ = unix.Madvise(mem, unix.MADV_HUGEPAGE) }
