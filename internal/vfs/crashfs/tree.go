package crashfs

import (
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
)

// node is a folder, a file or a database.
type node struct {
	names, durableNames map[string]*node // a folder
	content             *content         // a file
	hostPath            string           // a database
	reservedBytes       int64
}

func newFolder() *node { return &node{names: map[string]*node{}, durableNames: map[string]*node{}} }

func (n *node) isFolder() bool { return n.names != nil }

func (n *node) sortedNames() []string { return slices.Sorted(maps.Keys(n.names)) }

func (n *node) usedBytes() int64 {
	if n.content != nil {
		return n.content.cache.size
	}
	used := n.reservedBytes
	for _, child := range n.names {
		used += child.usedBytes()
	}
	return used
}

// slot is a name in a folder, taken or not.
type slot struct {
	folder *node
	name   string
}

func (s slot) node() *node { return s.folder.names[s.name] }

// edit changes names in one atomic step: it frees from, and puts node at to.
// A new name has no from, and a removal no to.
type edit struct {
	from, to slot
	node     *node
}

func (e edit) apply(names func(folder *node) map[string]*node) {
	if e.from.folder != nil {
		delete(names(e.from.folder), e.from.name)
	}
	if e.to.folder != nil {
		names(e.to.folder)[e.to.name] = e.node
	}
}

// tree holds the names on a disk.
type tree struct {
	root     *node
	unsynced []edit
}

func clean(name string) string { return path.Clean("/" + name) }

// locate finds the slot for a name whose folder exists.
func (t *tree) locate(name string) (slot, error) {
	at := slot{folder: &node{names: map[string]*node{"": t.root}}}
	for part := range strings.FieldsFuncSeq(clean(name), func(r rune) bool { return r == '/' }) {
		folder, err := at.asFolder()
		if err != nil {
			return slot{}, err
		}
		at = slot{folder, part}
	}
	return at, nil
}

func (s slot) asFolder() (*node, error) {
	switch n := s.node(); {
	case n == nil:
		return nil, syscall.ENOENT
	case !n.isFolder():
		return nil, syscall.ENOTDIR
	default:
		return n, nil
	}
}

func (s slot) asFile() (*node, error) {
	switch n := s.node(); {
	case n == nil:
		return nil, syscall.ENOENT
	case n.isFolder():
		return nil, syscall.EISDIR
	case n.content == nil:
		return nil, errIsDatabase
	default:
		return n, nil
	}
}

func (t *tree) edit(e edit) {
	e.apply(func(folder *node) map[string]*node { return folder.names })
	t.unsynced = append(t.unsynced, e)
}

// persistSlot makes one name durable, and leaves its neighbours as they are.
func (t *tree) persistSlot(at slot) {
	t.persist(func(e edit) bool { return e.from == at || e.to == at })
}

// persist makes the chosen edits durable, with the earlier ones that they build on:
// those of the same name, and those inside a removed folder. Otherwise
// a chain of renames could leave a file with two names or none.
func (t *tree) persist(choose func(edit) bool) {
	var chosen, rest []edit
	settled, removed := map[slot]bool{}, map[*node]bool{}
	needed := func(s slot) bool { return s.folder != nil && (settled[s] || removed[s.folder]) }
	for _, e := range slices.Backward(t.unsynced) {
		if !needed(e.from) && !needed(e.to) && !choose(e) {
			rest = append(rest, e)
			continue
		}
		chosen = append(chosen, e)
		settled[e.from], settled[e.to] = true, true
		if e.to.folder == nil {
			removed[e.node] = true
		}
	}
	for _, e := range slices.Backward(chosen) {
		e.apply(func(folder *node) map[string]*node { return folder.durableNames })
	}
	slices.Reverse(rest)
	t.unsynced = rest
}
