package allocate

import (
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

// Why a claim is refused.
var (
	ErrLimit     = fmt.Errorf("a hub runs at most %d sandboxes", Limit)
	ErrPortInUse = errors.New("is in use")
	ErrOverlap   = errors.New("overlaps")
	ErrExhausted = errors.New("has no free range left")
)

// Claim is what one sandbox holds or asks for. A zero field asks for any.
type Claim struct {
	// Holder names the sandbox in messages.
	Holder         string
	Port           int32
	Pods, Services netip.Prefix
}

// Ledger records the claims of one hub's sandboxes, by an ID of the caller's.
type Ledger struct {
	reserved []netip.Prefix
	portFree func(int32) bool

	mu     sync.Mutex
	claims map[string]Claim
}

// NewLedger keeps sandboxes out of the hub's own service ranges, and chooses
// only ports that portFree approves.
func NewLedger(hubRanges []netip.Prefix, portFree func(int32) bool) *Ledger {
	return &Ledger{reserved: hubRanges, portFree: portFree, claims: map[string]Claim{}}
}

// Grant completes and records a claim. Asking again gives the same answer.
// Choices also keep clear of wishes: what others have asked for but may not hold yet.
func (l *Ledger) Grant(id string, want Claim, wishes []Claim) (Claim, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	held, known := l.claims[id]
	if !known && len(l.claims) >= Limit {
		return want, ErrLimit
	}
	if want.Port == 0 {
		want.Port = held.Port
	}
	if !want.Pods.IsValid() {
		want.Pods = held.Pods
	}
	if !want.Services.IsValid() {
		want.Services = held.Services
	}

	var others []Claim
	for _, other := range slices.Sorted(maps.Keys(l.claims)) {
		if other != id {
			others = append(others, l.claims[other])
		}
	}
	if err := l.checkRanges(want, others); err != nil {
		return want, err
	}
	want, err := l.complete(want, slices.Concat(others, wishes))
	if err != nil {
		return want, err
	}
	// A sandbox whose port is disputed keeps its ranges.
	granted := want
	if i := slices.IndexFunc(others, func(other Claim) bool { return other.Port == want.Port }); i >= 0 {
		granted.Port, err = 0, fmt.Errorf("port %d %w by sandbox %s", want.Port, ErrPortInUse, others[i].Holder)
	}
	l.claims[id] = granted
	return want, err
}

// Release frees what id holds.
func (l *Ledger) Release(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.claims, id)
}

func (l *Ledger) checkRanges(want Claim, others []Claim) error {
	if want.Pods.Overlaps(want.Services) {
		return fmt.Errorf("the pod range %s %w the service range %s", want.Pods, ErrOverlap, want.Services)
	}
	for _, ours := range []netip.Prefix{want.Pods, want.Services} {
		if i := slices.IndexFunc(l.reserved, ours.Overlaps); i >= 0 {
			return fmt.Errorf("%s %w the hub's service range %s", ours, ErrOverlap, l.reserved[i])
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

func (l *Ledger) complete(want Claim, avoid []Claim) (Claim, error) {
	taken := append(slices.Clone(l.reserved), want.Pods, want.Services)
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
		if !slices.ContainsFunc(avoid, func(other Claim) bool { return other.Port == port }) && l.portFree(port) {
			want.Port = port
			return want, nil
		}
	}
	return want, fmt.Errorf("every port from %d to %d %w", firstPort, firstPort+ports-1, ErrPortInUse)
}
