package main

import (
	"context"
	"time"
)

func init() { register("restart", restart) }

// restart times a start on a used data directory, and counts what it rewrites.
func restart(ctx context.Context, l *lab) error {
	f, err := l.fleet(ctx, 3)
	if err != nil {
		return err
	}
	placed, err := f.federated(ctx, "placed", f.members, nil)
	if err != nil {
		return err
	}
	if _, err := placed.burst(ctx, *fewObjects); err != nil {
		return err
	}
	if _, err := f.quiet(ctx); err != nil {
		return err
	}
	before, err := f.versions(ctx, placed.namespace, f.members)
	if err != nil {
		return err
	}

	if err := f.hub.Stop(); err != nil {
		return err
	}
	// With the hub off, so that each start has the machine to itself.
	f.members[0].Stop()
	stockStart, err := timed(func() error { return f.members[0].Start(ctx) })
	if err != nil {
		return err
	}
	if err := pause(ctx, quietTime); err != nil {
		return err
	}
	hubStart, err := timed(func() error { return f.hub.Start(ctx) })
	if err != nil {
		return err
	}
	l.report(figure{"Start to ready, on a used data directory", "s", hubStart.Seconds(), "kube-apiserver", stockStart.Seconds(), atMost(1.25)})

	if err := f.profiled(ctx, "resync", func() error { return pause(ctx, *idleTime) }); err != nil {
		return err
	}
	after, err := f.versions(ctx, placed.namespace, f.members)
	if err != nil {
		return err
	}
	l.report(figure{name: "Objects rewritten by a restart, in hub and members", value: float64(after.written(before)), goal: atMost(0)})
	return nil
}

func timed(work func() error) (time.Duration, error) {
	start := time.Now()
	err := work()
	return time.Since(start), err
}
