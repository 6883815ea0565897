package allocate_test

import (
	"net/netip"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/flotilla-sh/flotilla/controllers/sandbox/allocate"
	"github.com/flotilla-sh/flotilla/test/seed"
)

var cidr = netip.MustParsePrefix

func newLedger() *allocate.Allocator {
	return allocate.NewAllocator([]netip.Prefix{cidr("10.96.0.0/16")}, func(int32) bool { return true })
}

func TestParseRange(t *testing.T) {
	for text, complaint := range map[string]string{
		"10.200.0.0/16":  "",
		"192.168.7.0/24": "",
		"10.0.0.0/15":    "from /16 to /24",
		"10.0.0.0/25":    "from /16 to /24",
		"fd00::/16":      "IPv4",
		"10.1.0.0":       "IPv4 range",
		"10.1.2.3/16":    "write 10.1.0.0/16",
		"127.1.0.0/16":   "loopback",
		"169.254.0.0/16": "link-local",
		"224.1.0.0/16":   "multicast",
		"0.1.0.0/16":     "reserved",
	} {
		t.Run(text, func(t *testing.T) {
			got, err := allocate.ParseRange(text)
			if complaint != "" {
				assert.ErrorContains(t, err, complaint)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, text, got.String())
		})
	}
}

func TestAllocate(t *testing.T) {
	first := allocate.Allocation{Holder: "default/first", Port: 21000, Pods: cidr("10.128.0.0/16"), Services: cidr("10.64.0.0/20")}
	tests := map[string]struct {
		want           allocate.Allocation
		requested      []allocate.Allocation
		pods, services string
		err            error
		names          string
	}{
		"the lowest free ranges are chosen": {pods: "10.129.0.0/16", services: "10.64.16.0/20"},
		"what another has asked for is avoided": {
			requested: []allocate.Allocation{{Pods: cidr("10.129.7.0/24"), Services: cidr("10.130.0.0/24")}},
			pods:      "10.131.0.0/16", services: "10.64.16.0/20",
		},
		"a chosen range avoids the claim's other range": {
			want: allocate.Allocation{Services: cidr("10.129.0.0/24")},
			pods: "10.130.0.0/16", services: "10.129.0.0/24",
		},
		"part of another's pod range": {want: allocate.Allocation{Pods: cidr("10.128.9.0/24")}, err: allocate.ErrOverlap, names: "default/first"},
		"another's service range":     {want: allocate.Allocation{Pods: cidr("10.64.0.0/16")}, err: allocate.ErrOverlap, names: "default/first"},
		"the hub's service range":     {want: allocate.Allocation{Services: cidr("10.96.4.0/24")}, err: allocate.ErrOverlap, names: "hub"},
		"its own other range": {
			want: allocate.Allocation{Pods: cidr("10.1.0.0/16"), Services: cidr("10.1.2.0/24")}, err: allocate.ErrOverlap, names: "service range",
		},
		"another's port": {want: allocate.Allocation{Port: 21000}, err: allocate.ErrPortInUse, names: "default/first"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			allocator := newLedger()
			_, err := allocator.Allocate("first", first, nil)
			require.NoError(t, err)

			got, err := allocator.Allocate("second", tt.want, tt.requested)
			if tt.err != nil {
				require.ErrorIs(t, err, tt.err)
				assert.ErrorContains(t, err, tt.names)
			} else {
				require.NoError(t, err)
				assert.Equal(t, []string{tt.pods, tt.services}, []string{got.Pods.String(), got.Services.String()})
			}
			kept, err := allocator.Allocate("first", first, nil)
			require.NoError(t, err, "the newcomer must not unsettle the holder")
			assert.Equal(t, first, kept)
		})
	}
}

func TestAllocateSkipsPortsThatAreBusy(t *testing.T) {
	got, err := allocate.NewAllocator(nil, func(port int32) bool { return port == 29999 }).Allocate("a", allocate.Allocation{}, nil)
	require.NoError(t, err)
	assert.EqualValues(t, 29999, got.Port)

	_, err = allocate.NewAllocator(nil, func(int32) bool { return false }).Allocate("a", allocate.Allocation{}, nil)
	assert.ErrorIs(t, err, allocate.ErrPortInUse)
}

func TestThePoolsHoldTheLimitAndNoMore(t *testing.T) {
	allocator := newLedger()
	for i := range allocate.Limit {
		_, err := allocator.Allocate(strconv.Itoa(i), allocate.Allocation{}, nil)
		require.NoError(t, err)
	}
	_, err := allocator.Allocate("late", allocate.Allocation{Pods: cidr("10.1.0.0/16"), Services: cidr("10.2.0.0/16")}, nil)
	require.ErrorIs(t, err, allocate.ErrLimit)

	allocator.Release("7")
	got, err := allocator.Allocate("late", allocate.Allocation{}, nil)
	require.NoError(t, err)
	assert.Equal(t, "10.135.0.0/16", got.Pods.String())
}

func TestAllocationsNeverCollideOrChange(t *testing.T) {
	seed.Check(t, func(t *rapid.T) {
		allocator, held := newLedger(), map[string]allocate.Allocation{}
		wanted := rapid.SampledFrom([]netip.Prefix{{}, {}, cidr("10.128.0.0/16"), cidr("10.129.3.0/24"), cidr("10.64.0.0/18"), cidr("10.96.0.0/24")})
		for range 30 {
			id := strconv.Itoa(rapid.IntRange(0, 7).Draw(t, "sandbox"))
			before, holds := held[id]
			switch {
			case rapid.IntRange(0, 3).Draw(t, "delete") == 0:
				allocator.Release(id)
				delete(held, id)
			case holds:
				again, err := allocator.Allocate(id, allocate.Allocation{}, nil)
				require.NoError(t, err)
				require.Equal(t, before, again)
			default:
				got, err := allocator.Allocate(id, allocate.Allocation{Pods: wanted.Draw(t, "pods"), Services: wanted.Draw(t, "services")}, nil)
				if err != nil {
					require.ErrorIs(t, err, allocate.ErrOverlap)
					continue
				}
				require.False(t, got.Pods.Overlaps(got.Services))
				for _, other := range held {
					require.NotEqual(t, other.Port, got.Port)
					for _, theirs := range []netip.Prefix{other.Pods, other.Services} {
						require.False(t, theirs.Overlaps(got.Pods) || theirs.Overlaps(got.Services))
					}
				}
				held[id] = got
			}
		}
	})
}
