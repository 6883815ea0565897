package sqlite

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/google/btree"
	kine "github.com/k3s-io/kine/pkg/server"
)

// index says which row of the log holds a key at a revision. Only the writer
// changes it, and so reads it without the lock.
type index struct {
	mu        sync.RWMutex
	keys      *btree.BTreeG[*entry]
	revision  int64
	compacted int64    // the oldest revision that can be read
	recent    []change // one for each revision after compacted
	written   int64    // bytes ever added
	expiring  map[*entry]time.Time
}

// An entry holds the versions of a key that are still in the log, oldest first.
type entry struct {
	key      string
	versions []version
}

type version struct {
	revision int64
	created  int64 // 0 if this version deletes the key
}

type change struct {
	entry    *entry
	previous int64 // the revision that it replaced; 0 for a creation
	deleted  bool
	at       time.Time
	written  int64 // index.written after it
}

func newIndex(compacted int64) *index {
	return &index{
		keys:      btree.NewG(32, func(a, b *entry) bool { return a.key < b.key }),
		revision:  compacted,
		compacted: compacted,
		expiring:  map[*entry]time.Time{},
	}
}

// at returns the version in force at revision: the zero version if the key did not exist.
func (e *entry) at(revision int64) version {
	i, _ := slices.BinarySearchFunc(e.versions, revision+1, func(v version, r int64) int { return cmp.Compare(v.revision, r) })
	if i == 0 || e.versions[i-1].created == 0 {
		return version{}
	}
	return e.versions[i-1]
}

func (x *index) current(key string) version {
	if e, ok := x.keys.Get(&entry{key: key}); ok {
		return e.at(x.revision)
	}
	return version{}
}

// add makes the next rows of the log visible, all at once.
func (x *index) add(rows ...row) {
	now := time.Now()
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, r := range rows {
		e, ok := x.keys.Get(&entry{key: r.key})
		if !ok {
			e = &entry{key: r.key}
			x.keys.ReplaceOrInsert(e)
		}
		if r.revision > x.compacted {
			x.revision = r.revision
			x.written += int64(len(r.key) + len(r.value))
			x.recent = append(x.recent, change{entry: e, previous: e.at(r.revision).revision, deleted: r.created == 0, at: now, written: x.written})
		}
		e.versions = append(e.versions, version{revision: r.revision, created: r.created})
		if r.ttl > 0 {
			x.expiring[e] = now.Add(time.Duration(r.ttl) * time.Second)
		} else {
			delete(x.expiring, e)
		}
	}
}

// find calls visit, until it returns false, with each key from key up to end
// (or key alone, if end is empty) that exists at revision. Revision 0 means
// the current one, which is returned in any case.
func (x *index) find(key, end string, revision int64, visit func(key string, v version) bool) (int64, error) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	switch {
	case revision == 0:
		revision = x.revision
	case revision < x.compacted:
		return x.revision, kine.ErrCompacted
	case revision > x.revision:
		return x.revision, kine.ErrFutureRev
	}
	x.keys.AscendGreaterOrEqual(&entry{key: key}, func(e *entry) bool {
		if !within(e.key, key, end) {
			return false
		}
		v := e.at(revision)
		return v.revision == 0 || visit(e.key, v)
	})
	return x.revision, nil
}

func within(candidate, key, end string) bool {
	return candidate == key || candidate > key && candidate < end
}

// changes returns, for each change to the given keys at revisions first to
// last, its revision and the one that it replaced.
func (x *index) changes(key, end string, first, last int64) (revisions, replaced []int64, err error) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if first <= x.compacted {
		return nil, nil, kine.ErrCompacted
	}
	for revision := first; revision <= min(last, x.revision); revision++ {
		if c := x.recent[revision-x.compacted-1]; within(c.entry.key, key, end) {
			revisions, replaced = append(revisions, revision), append(replaced, c.previous)
		}
	}
	return revisions, replaced, nil
}

// obsolete returns the rows that nothing can read once target is the oldest revision.
func (x *index) obsolete(target int64) []int64 {
	var revisions []int64
	for i, c := range x.recent[:target-x.compacted] {
		if c.previous != 0 {
			revisions = append(revisions, c.previous)
		}
		if c.deleted {
			revisions = append(revisions, x.compacted+1+int64(i))
		}
	}
	return revisions
}

// forget drops the versions that obsolete names.
func (x *index) forget(target int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	done := x.recent[:target-x.compacted]
	for _, c := range done {
		e := c.entry
		if len(e.versions) == 0 {
			continue
		}
		keep := e.at(target).revision
		e.versions = slices.DeleteFunc(e.versions, func(v version) bool { return v.revision <= target && v.revision != keep })
		if len(e.versions) == 0 {
			x.keys.Delete(e)
		} else if cap(e.versions) > 4*len(e.versions) {
			e.versions = slices.Clone(e.versions)
		}
	}
	clear(done)
	x.recent, x.compacted = x.recent[len(done):], target
	if len(x.recent) == 0 {
		x.recent = nil
	}
}

// bounds returns the oldest and the newest revision that can be read.
func (x *index) bounds() (compacted, current int64) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.compacted, x.revision
}
