package allocate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
)

// Limit is how many sandboxes one hub runs: what the default pools have room for.
const Limit = 64

const (
	firstPort, ports     = 20000, 10000
	podPool, podBits     = "10.128.0.0/10", 16
	servicePool, svcBits = "10.64.0.0/14", 20
)

// Why an allocation is refused.
var (
	ErrLimit     = fmt.Errorf("a hub runs at most %d sandboxes", Limit)
	ErrPortInUse = errors.New("is in use")
	ErrOverlap   = errors.New("overlaps")
	ErrExhausted = errors.New("has no free range left")
)

// Allocation is what one sandbox holds or asks for. A zero field asks for any.
type Allocation struct {
	// Holder names the sandbox in messages.
	Holder         string
	Port           int32
	Pods, Services netip.Prefix
}

// Allocator records the allocations of one hub's sandboxes, by an ID of the caller's.
type Allocator struct {
	reserved []netip.Prefix
	portFree func(int32) bool

	mu          sync.Mutex
	allocations map[string]Allocation
}

// NewAllocator keeps sandboxes out of the hub's own service ranges, and chooses
// only ports that portFree approves.
func NewAllocator(hubRanges []netip.Prefix, portFree func(int32) bool) *Allocator {
	return &Allocator{reserved: hubRanges, portFree: portFree, allocations: map[string]Allocation{}}
}

// Allocate completes and records an allocation. Asking again gives the same answer.
// Its choices also avoid what others have requested but may not hold yet.
func (a *Allocator) Allocate(id string, want Allocation, requested []Allocation) (Allocation, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	held, known := a.allocations[id]
	if !known && len(a.allocations) >= Limit {
		return want, ErrLimit
	}
	want.Port = cmp.Or(want.Port, held.Port)
	want.Pods = cmp.Or(want.Pods, held.Pods)
	want.Services = cmp.Or(want.Services, held.Services)

	var others []Allocation
	for _, other := range slices.Sorted(maps.Keys(a.allocations)) {
		if other != id {
			others = append(others, a.allocations[other])
		}
	}
	if err := a.checkRanges(want, others); err != nil {
		return want, err
	}
	want, err := a.complete(want, slices.Concat(others, requested))
	if err != nil {
		return want, err
	}
	// A sandbox whose port is disputed keeps its ranges.
	granted := want
	if i := slices.IndexFunc(others, func(other Allocation) bool { return other.Port == want.Port }); i >= 0 {
		granted.Port, err = 0, fmt.Errorf("port %d %w by sandbox %s", want.Port, ErrPortInUse, others[i].Holder)
	}
	a.allocations[id] = granted
	return want, err
}

// Release frees what id holds.
func (a *Allocator) Release(id string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.allocations, id)
}

func (a *Allocator) checkRanges(want Allocation, others []Allocation) error {
	if want.Pods.Overlaps(want.Services) {
		return fmt.Errorf("the pod range %s %w the service range %s", want.Pods, ErrOverlap, want.Services)
	}
	for _, ours := range []netip.Prefix{want.Pods, want.Services} {
		if i := slices.IndexFunc(a.reserved, ours.Overlaps); i >= 0 {
			return fmt.Errorf("%s %w the hub's service range %s", ours, ErrOverlap, a.reserved[i])
		}
		for _, other := range others {
			for _, theirs := range []netip.Prefix{other.Pods, other.Services} {
				if ours.Overlaps(theirs) {
					return fmt.Errorf("%s %w %s of sandbox %s", ours, ErrOverlap, theirs, other.Holder)
				}
			}
		}
	}
	return nil
}

func (a *Allocator) complete(want Allocation, avoid []Allocation) (Allocation, error) {
	taken := append(slices.Clone(a.reserved), want.Pods, want.Services)
	for _, other := range avoid {
		taken = append(taken, other.Pods, other.Services)
	}
	var free bool
	if !want.Pods.IsValid() {
		if want.Pods, free = LowestFree(netip.MustParsePrefix(podPool), podBits, taken); !free {
			return want, fmt.Errorf("the pod pool %s %w", podPool, ErrExhausted)
		}
	}
	if !want.Services.IsValid() {
		if want.Services, free = LowestFree(netip.MustParsePrefix(servicePool), svcBits, taken); !free {
			return want, fmt.Errorf("the service pool %s %w", servicePool, ErrExhausted)
		}
	}
	if want.Port != 0 {
		return want, nil
	}
	// Starting at random keeps hubs on one machine off each other's stopped sandboxes.
	start := rand.Int32N(ports)
	for i := range int32(ports) {
		port := firstPort + (start+i)%ports
		if !slices.ContainsFunc(avoid, func(other Allocation) bool { return other.Port == port }) && a.portFree(port) {
			want.Port = port
			return want, nil
		}
	}
	return want, fmt.Errorf("every port from %d to %d %w", firstPort, firstPort+ports-1, ErrPortInUse)
}
