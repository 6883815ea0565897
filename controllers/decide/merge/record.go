package merge

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"maps"
	"slices"
)

// recordNodes bounds a record, which lives in an annotation. A larger object is recorded down to the depth that fits.
const recordNodes = 1000

// node stands for a value that the hub sent. It holds checksums alone, so a record is short and shows nothing of the object.
type node struct {
	// key is of the field's name, or of a list entry's name.
	key uint32
	// sum is of a value without children. It is zero if the value was not recorded.
	sum uint32
	// cut says that the value has children which were not recorded.
	cut bool
	// children are a list's entries in their order, or a map's fields in the order of their keys.
	children []*node
	// whole is the checksum of a list's entry. It is not stored, so only a node that was made in full from a value has it.
	whole uint32
}

// unrecorded stands for a value of which nothing is known.
var unrecorded = &node{cut: true}

// leftToMember is recorded in place of a retained value.
const leftToMember = 1

func checksum(value any) uint32 {
	encoded, _ := json.Marshal(value) // It was decoded from JSON.
	return max(crc32.ChecksumIEEE(encoded), leftToMember+1)
}

func keyOf(name string) uint32 { return crc32.ChecksumIEEE([]byte(name)) }

func byKey(fields map[string]any) []string {
	return slices.SortedFunc(maps.Keys(fields), func(a, b string) int { return cmp.Or(cmp.Compare(keyOf(a), keyOf(b)), cmp.Compare(a, b)) })
}

// Record says what the hub sends, for a later Merge.
func (r Rules) Record(wanted map[string]any) string {
	encoded := binary.BigEndian.AppendUint32(nil, r.retainedSum())
	return base64.RawStdEncoding.EncodeToString(r.tree(wanted).appendTo(encoded))
}

func (r Rules) retainedSum() uint32 { return checksum(slices.Sorted(slices.Values(r.Retained))) }

func (r Rules) tree(wanted map[string]any) *node {
	root := &node{}
	depth := fittingDepth(wanted)
	for _, name := range byKey(wanted) {
		child := &node{cut: true}
		// Labels and annotations have records of their own, which people can read.
		if name != "metadata" {
			child = r.node(wanted[name], path{}.field(name), depth)
		}
		child.key = keyOf(name)
		root.children = append(root.children, child)
	}
	return root
}

// fittingDepth is how many levels below the object's own fields fit in a record.
func fittingDepth(object map[string]any) (depth int) {
	level := slices.Collect(maps.Values(object))
	for count := len(level); len(level) > 0; depth++ {
		var next []any
		for _, value := range level {
			switch value := value.(type) {
			case map[string]any:
				next = slices.AppendSeq(next, maps.Values(value))
			case []any:
				next = append(next, value...)
			}
		}
		if count += len(next); count > recordNodes {
			break
		}
		level = next
	}
	return depth
}

// node records a value to a depth, or whole if that is negative.
func (r Rules) node(value any, at path, depth int) *node {
	if r.retains(at) {
		return &node{sum: leftToMember, cut: true}
	}
	n := &node{cut: hasChildren(value) && depth == 0}
	if n.cut || !hasChildren(value) {
		// A checksum would let anyone who sees the annotation test guesses at a secret.
		if !r.Secret || value == "" {
			n.sum = checksum(value)
		}
		return n
	}
	add := func(name string, value any, at path) {
		child := r.node(value, at, depth-1)
		child.key = keyOf(name)
		n.children = append(n.children, child)
	}
	switch value := value.(type) {
	case map[string]any:
		for _, name := range byKey(value) {
			add(name, value[name], at.field(name))
		}
	case []any:
		for _, entry := range value {
			if add(nameOf(entry), entry, at.entry(entry)); depth < 0 {
				n.children[len(n.children)-1].whole = checksum(entry)
			}
		}
	}
	return n
}

// Each node is stored as its key and a tag. A tag past these two gives the number of children, which follow.
const (
	tagValue = iota
	tagCut
)

func (n *node) appendTo(encoded []byte) []byte {
	encoded = binary.BigEndian.AppendUint32(encoded, n.key)
	switch {
	case n.cut:
		return binary.BigEndian.AppendUint32(append(encoded, tagCut), n.sum)
	case len(n.children) == 0:
		return binary.BigEndian.AppendUint32(append(encoded, tagValue), n.sum)
	}
	encoded = binary.AppendUvarint(encoded, uint64(tagCut+len(n.children)))
	for _, child := range n.children {
		encoded = child.appendTo(encoded)
	}
	return encoded
}

// parseRecord returns a nil root for a record that is missing or damaged.
func parseRecord(record string) (root *node, retainedSum uint32) {
	encoded, err := base64.RawStdEncoding.DecodeString(record)
	if err != nil || len(encoded) < 4 {
		return nil, 0
	}
	root, rest := parseNode(encoded[4:])
	if len(rest) > 0 {
		return nil, 0
	}
	return root, binary.BigEndian.Uint32(encoded)
}

func parseNode(encoded []byte) (*node, []byte) {
	if len(encoded) < 4 {
		return nil, nil
	}
	n := &node{key: binary.BigEndian.Uint32(encoded)}
	tag, size := binary.Uvarint(encoded[4:])
	if size <= 0 || len(encoded) < 8+size {
		return nil, nil
	}
	if encoded = encoded[4+size:]; tag <= tagCut {
		n.cut, n.sum = tag == tagCut, binary.BigEndian.Uint32(encoded)
		return n, encoded[4:]
	}
	for range tag - tagCut {
		var child *node
		if child, encoded = parseNode(encoded); child == nil {
			return nil, nil
		}
		n.children = append(n.children, child)
	}
	return n, encoded
}

// field returns what was sent under a name: nil for nothing, and unrecorded if that is not known.
func (n *node) field(name string) *node {
	if n == nil {
		return nil
	}
	if n.cut {
		return unrecorded
	}
	if i, found := slices.BinarySearchFunc(n.children, keyOf(name), func(child *node, key uint32) int { return cmp.Compare(child.key, key) }); found {
		return n.children[i]
	}
	return nil
}

// is reports whether a value is the one that was sent. Where that was not recorded, it answers with assumed.
func (n *node) is(value any, assumed bool) bool {
	if n == nil {
		return false
	}
	if len(n.children) == 0 {
		return (n.sum == 0 && assumed) || n.sum == checksum(value)
	}
	switch value := value.(type) {
	case map[string]any:
		for name, child := range value {
			if !n.field(name).is(child, assumed) {
				return false
			}
		}
		return len(value) == len(n.children)
	case []any:
		return slices.EqualFunc(n.children, value, func(child *node, entry any) bool { return child.is(entry, assumed) })
	}
	return false
}

// likeness counts the values within a value that are as they were sent.
func (n *node) likeness(value any) (count int) {
	if n == nil || len(n.children) == 0 {
		if n.is(value, false) {
			return 1
		}
		return 0
	}
	switch value := value.(type) {
	case map[string]any:
		for name, child := range value {
			count += n.field(name).likeness(child)
		}
	case []any:
		for i := range min(len(value), len(n.children)) {
			count += n.children[i].likeness(value[i])
		}
	}
	return count
}
