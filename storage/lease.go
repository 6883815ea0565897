package storage

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"go.etcd.io/etcd/client/v3/kubernetes"
)

const leaseKey = ownPrefix + "lease"

// leaseTimes are measured on each hub's monotonic clock, so wall clocks may disagree.
type leaseTimes struct {
	poll          time.Duration // between a standby's looks, and the holder's retries
	renew         time.Duration
	renewDeadline time.Duration // without a renewal, after which the holder stops
	expire        time.Duration // without a change, after which a standby takes over
}

var defaultLeaseTimes = leaseTimes{poll: 250 * time.Millisecond, renew: time.Second, renewDeadline: 10 * time.Second, expire: 12 * time.Second}

// A lease is the right to be the active hub of a datastore.
type lease struct {
	store    *Store
	times    leaseTimes
	value    string // a random token, then the holder's name
	revision int64
	renewed  time.Time
}

// Acquire waits until this hub has the datastore's lease, and keeps it until
// Close. ctx bounds the wait only. lost is called if the hub must stop, because
// another may soon be active. The datastore then has this version's format.
func (s *Store) Acquire(ctx context.Context, lost func(error)) error {
	host, _ := os.Hostname() // The name is only for messages.
	l, err := s.acquire(ctx, fmt.Sprintf("the hub on %s (pid %d)", host, os.Getpid()), func(holder string) {
		s.log.Info("Standing by until the active hub stops", "active", holder)
	}, defaultLeaseTimes)
	if err != nil {
		return err
	}
	s.background(func(ctx context.Context) {
		if err := l.hold(ctx); err != nil {
			lost(withHint("Start this hub again, and it will stand by.", "this hub lost the lease on datastore %s: %w", s.name, err))
		}
	})
	return s.upgradeFormat(ctx)
}

// acquire calls waiting whenever it first sees another holder.
func (s *Store) acquire(ctx context.Context, holder string, waiting func(string), times leaseTimes) (*lease, error) {
	l := &lease{store: s, times: times, value: rand.Text() + " " + holder}
	var seen string
	var since time.Time
	for unreachable := false; ; {
		attempt, cancel := context.WithTimeout(ctx, times.renewDeadline/2)
		current, err := s.client.Get(attempt, leaseKey, kubernetes.GetOptions{})
		cancel()
		value := string(current.KV.GetValue())
		if err != nil {
			if !unreachable && ctx.Err() == nil {
				s.log.Error(err, "The datastore cannot be reached; still standing by", "datastore", s.name)
			}
			// The holder probably cannot renew either, so the wait for expiry starts again.
			since = time.Time{}
		} else if revision := current.KV.GetModRevision(); revision != l.revision || since.IsZero() {
			l.revision, since = revision, time.Now()
		}
		unreachable = err != nil

		switch {
		case err != nil:
		case value == "" || value == l.value || time.Since(since) >= times.expire:
			l.renewed = time.Now()
			if _, err := l.write(ctx, l.value, l.renewed.Add(times.renewDeadline/2)); err == nil {
				return l, nil
			}
		case value != seen:
			seen = value
			waiting(holderOf(value))
		}
		if !sleep(ctx, times.poll) {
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
func (l *lease) write(ctx context.Context, value string, deadline time.Time) (taken bool, err error) {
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

// hold renews the lease until ctx ends and then releases it, or returns why it was lost.
func (l *lease) hold(ctx context.Context) error {
	for wait := l.times.renew; sleep(ctx, wait); {
		// A renewal counts from when it was sent: no standby saw it any earlier.
		started, limit := time.Now(), l.renewed.Add(l.times.renewDeadline)
		// A connection that hangs must leave time to try another.
		taken, err := l.write(ctx, l.value, started.Add(min(limit.Sub(started), l.times.renewDeadline/2)))
		switch {
		case ctx.Err() != nil:
		case taken:
			return err
		case err == nil:
			l.renewed, wait = started, l.times.renew
		case !time.Now().Before(limit):
			return fmt.Errorf("it could not be renewed for %s: %w", l.times.renewDeadline, err)
		default:
			wait = l.times.poll
		}
	}
	// A release spares a standby its wait. If this fails, the lease expires instead.
	_, _ = l.write(context.Background(), "", time.Now().Add(2*l.times.renew))
	return nil
}

// sleep waits for d, and returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
