// Package allocate decides which port and address ranges a sandbox gets.
//
// It does no I/O. What one sandbox holds is never taken from it: of two that
// ask for the same thing, the later one is refused.
package allocate

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
)

// LowestFree returns the first block of the given length in an IPv4 pool that
// overlaps nothing taken.
func LowestFree(pool netip.Prefix, bits int, taken []netip.Prefix) (netip.Prefix, bool) {
	if bits < pool.Bits() {
		return netip.Prefix{}, false
	}
	base := binary.BigEndian.Uint32(pool.Masked().Addr().AsSlice())
	for i := range uint32(1) << (bits - pool.Bits()) {
		var address [4]byte
		binary.BigEndian.PutUint32(address[:], base+i<<(32-bits))
		if block := netip.PrefixFrom(netip.AddrFrom4(address), bits); !slices.ContainsFunc(taken, block.Overlaps) {
			return block, true
		}
	}
	return netip.Prefix{}, false
}

// ParseRange reads a pod or service range as a user may write it.
func ParseRange(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	switch {
	case err != nil || !prefix.Addr().Is4() || prefix.Bits() < 16 || prefix.Bits() > 24:
		return netip.Prefix{}, fmt.Errorf("%q is not an IPv4 range from /16 to /24, such as 10.200.0.0/16", text)
	case prefix != prefix.Masked():
		return netip.Prefix{}, fmt.Errorf("%s does not start at its first address; write %s", text, prefix.Masked())
	case !prefix.Addr().IsGlobalUnicast() || prefix.Addr().As4()[0] == 0:
		return netip.Prefix{}, fmt.Errorf("%s is a loopback, link-local, multicast or reserved range; use a private one, such as 10.200.0.0/16", text)
	}
	return prefix, nil
}
