package storage

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/client/v3/kubernetes"
)

const leaseKey = ownPrefix + "lease"

// leaseTimes are measured on each hub's monotonic clock, so wall clocks may disagree.
type leaseTimes struct {
	poll   time.Duration // between a standby's looks, and the holder's retries
	renew  time.Duration
	giveUp time.Duration // without a renewal, after which the holder stops
	expire time.Duration // without a change, after which a standby takes over
}

var defaultLeaseTimes = leaseTimes{poll: 250 * time.Millisecond, renew: time.Second, giveUp: 10 * time.Second, expire: 12 * time.Second}

// A Lease is the right to be the active hub of a datastore. The nil Lease, for
// a store that nobody shares, is never lost.
type Lease struct {
	store    *Store
	times    leaseTimes
	value    string // a random token, then the holder's name
	revision int64

	lost context.Context
	stop context.CancelFunc
	done chan struct{}
}

// Acquire waits until holder has the lease, and then keeps renewing it. waiting
// is called whenever another holder is first seen. ctx bounds the wait only.
func (s *Store) Acquire(ctx context.Context, holder string, waiting func(holder string)) (*Lease, error) {
	return s.acquire(ctx, holder, waiting, defaultLeaseTimes)
}

func (s *Store) acquire(ctx context.Context, holder string, waiting func(string), times leaseTimes) (*Lease, error) {
	l := &Lease{store: s, times: times, value: rand.Text() + " " + holder, done: make(chan struct{})}
	var seen string
	var since time.Time
	for troubled := false; ; {
		attempt, cancel := context.WithTimeout(ctx, times.giveUp/2)
		current, err := s.client.Get(attempt, leaseKey, kubernetes.GetOptions{})
		cancel()
		value := string(current.KV.GetValue())
		if err != nil {
			if !troubled && ctx.Err() == nil {
				s.log.Error(err, "The datastore cannot be reached; still standing by", "datastore", s.name)
			}
			// The holder could not renew either, so it gets its full time again.
			since = time.Time{}
		} else if revision := current.KV.GetModRevision(); revision != l.revision || since.IsZero() {
			l.revision, since = revision, time.Now()
		}
		troubled = err != nil

		switch {
		case err != nil:
		case value == "" || value == l.value || time.Since(since) >= times.expire:
			started := time.Now()
			if _, err := l.write(ctx, l.value, started.Add(times.giveUp/2)); err == nil {
				l.hold(started)
				return l, nil
			}
		case value != seen:
			seen = value
			waiting(holderOf(value))
		}
		if !pause(ctx, times.poll) {
			return nil, ctx.Err()
		}
	}
}

func holderOf(value string) string {
	_, holder, _ := strings.Cut(value, " ")
	return holder
}

// write stores value if nobody else has written since l.revision. If somebody
// has, taken is true.
func (l *Lease) write(ctx context.Context, value string, deadline time.Time) (taken bool, err error) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for {
		response, err := l.store.client.OptimisticPut(ctx, leaseKey, []byte(value), l.revision, kubernetes.PutOptions{GetOnFailure: true})
		switch found := string(response.KV.GetValue()); {
		case err != nil:
			return false, err
		case response.Succeeded:
			l.revision = response.Revision
			return false, nil
		case found == l.value && response.KV.ModRevision < l.revision:
			// Everything that this hub has cached is then suspect.
			return true, errors.New("the datastore has gone back to an earlier state")
		case found == l.value:
			// An earlier write went through, though its answer never came.
			l.revision = response.KV.ModRevision
		case found == "":
			return true, errors.New("another hub has held it since")
		default:
			return true, fmt.Errorf("%s has taken over", holderOf(found))
		}
	}
}

func (l *Lease) hold(renewed time.Time) {
	var lose context.CancelCauseFunc
	l.lost, lose = context.WithCancelCause(context.Background())
	var ctx context.Context
	ctx, l.stop = context.WithCancel(context.Background())
	go func() {
		defer close(l.done)
		if err := l.keep(ctx, renewed); err != nil {
			lose(refuse("Start this hub again, and it will stand by.", "this hub lost the lease on datastore %s: %w", l.store.name, err))
		}
	}()
}

// keep renews the lease until ctx ends, or returns why it could not.
func (l *Lease) keep(ctx context.Context, renewed time.Time) error {
	for wait := l.times.renew; pause(ctx, wait); {
		// A renewal counts from when it was sent: no standby saw it any earlier.
		started, limit := time.Now(), renewed.Add(l.times.giveUp)
		// A connection that hangs must leave time to try another.
		taken, err := l.write(ctx, l.value, started.Add(min(limit.Sub(started), l.times.giveUp/2)))
		switch {
		case ctx.Err() != nil:
		case taken:
			return err
		case err == nil:
			renewed, wait = started, l.times.renew
		case !time.Now().Before(limit):
			return fmt.Errorf("it could not be renewed for %s: %w", l.times.giveUp, err)
		default:
			wait = l.times.poll
		}
	}
	return nil
}

// Lost is closed when the hub must stop, because another may soon be active.
func (l *Lease) Lost() <-chan struct{} {
	if l == nil {
		return nil
	}
	return l.lost.Done()
}

// Err says why the lease was lost, and is nil if it was not.
func (l *Lease) Err() error {
	if l == nil {
		return nil
	}
	return context.Cause(l.lost)
}

// Close gives the lease up, so that a standby need not wait for it to expire.
func (l *Lease) Close() error {
	if l == nil {
		return nil
	}
	l.stop()
	<-l.done
	if l.Err() == nil {
		// If this fails the lease expires instead.
		_, _ = l.write(context.Background(), "", time.Now().Add(2*l.times.renew))
	}
	return nil
}

// pause reports whether ctx outlasted it.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
