package main

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func init() {
	register("growth-objects", growthInObjects)
	register("growth-members", growthInMembers)
	register("hanging-member", hangingMember)
	register("membership", membership)
}

// growthInObjects compares a small burst with a large one, each on a new fleet.
func growthInObjects(ctx context.Context, l *lab) error {
	small, smallReported, err := timeBurst(ctx, l, 3, *fewObjects)
	if err != nil {
		return err
	}
	f, err := l.fleet(ctx, 3)
	if err != nil {
		return err
	}
	backlog, err := f.federated(ctx, "backlog", f.members, nil)
	if err != nil {
		return err
	}
	newcomers, err := f.federated(ctx, "newcomers", f.members, nil)
	if err != nil {
		return err
	}

	start := time.Now()
	var large time.Duration
	var waits []time.Duration
	if err := f.profiled(ctx, "backlog", func() (err error) {
		large, waits, err = burstWithNewcomers(ctx, backlog, newcomers)
		return err
	}); err != nil {
		return err
	}
	reported, err := f.lastWrite(ctx)
	if err != nil {
		return err
	}
	at, beside := fmt.Sprintf("%d objects", *manyObjects), fmt.Sprintf("at %d", *fewObjects)
	many, few := float64(*manyObjects), float64(*fewObjects)
	l.report(figure{"Time for each object, at " + at, "ms", ms(large) / many, beside, ms(small) / few, atMost(1.5)})
	l.report(figure{"The same, until its status is stored too", "ms", ms(reported.Sub(start)) / many, beside, ms(smallReported) / few, atMost(1.5)})
	l.report(figure{name: "Median time for a new object while those drain", unit: "ms", value: ms(median(waits)), goal: atMost(1000)})

	var held usage
	if err := f.profiled(ctx, "held", func() (err error) {
		if err = pause(ctx, *idleTime); err == nil {
			held, err = f.usage(ctx)
		}
		return err
	}); err != nil {
		return err
	}
	l.report(figure{name: "Memory with " + at + " on three members", unit: "MiB", value: held.memory, goal: atMost(1024)})

	if err := errors.Join(f.hub.Stop(), f.hub.Start(ctx)); err != nil {
		return err
	}
	first, err := newcomers.single(ctx)
	if err != nil {
		return err
	}
	l.report(figure{name: "Time for a new object just after a restart with those", unit: "ms", value: ms(first), goal: atMost(1000)})
	return nil
}

// burstWithNewcomers times one newcomer after another for as long as the backlog lasts.
func burstWithNewcomers(ctx context.Context, backlog, newcomers *load) (took time.Duration, waits []time.Duration, err error) {
	done := make(chan error, 1)
	var total time.Duration
	go func() {
		var err error
		total, err = backlog.burst(ctx, *manyObjects)
		done <- err
	}()
	for {
		wait, err := newcomers.single(ctx)
		if err != nil {
			return 0, nil, err
		}
		waits = append(waits, wait)
		select {
		case err := <-done:
			return total, waits, err
		case <-time.After(time.Second):
		}
	}
}

func growthInMembers(ctx context.Context, l *lab) error {
	few, _, err := timeBurst(ctx, l, 3, *objects)
	if err != nil {
		return err
	}
	many, _, err := timeBurst(ctx, l, *manyMembers, *objects)
	if err != nil {
		return err
	}
	l.report(figure{fmt.Sprintf("Time for each copy, at %d members", *manyMembers), "ms", ms(many) / float64(*objects**manyMembers), "at 3", ms(few) / float64(*objects*3), atMost(1.5)})
	return nil
}

// timeBurst returns how long a new fleet takes to deliver a burst, and to store the last word about it.
func timeBurst(ctx context.Context, l *lab, members, count int) (arrived, reported time.Duration, err error) {
	f, err := l.fleet(ctx, members)
	if err != nil {
		return 0, 0, err
	}
	defer f.close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	load, err := f.federated(ctx, "load", f.members, nil)
	if err != nil {
		return 0, 0, err
	}
	start := time.Now()
	err = f.profiled(ctx, fmt.Sprintf("%dx%d", count, members), func() (err error) {
		if arrived, err = load.burst(ctx, count); err != nil {
			return err
		}
		last, err := f.lastWrite(ctx)
		reported = last.Sub(start)
		return err
	})
	return arrived, reported, err
}

// hangingMember compares the rate to two members while a third answers and while it hangs.
func hangingMember(ctx context.Context, l *lab) error {
	f, err := l.fleet(ctx, 3)
	if err != nil {
		return err
	}
	load, err := f.federated(ctx, "load", f.members[:2], nil)
	if err != nil {
		return err
	}
	rate := func() (float64, error) {
		took, err := load.burst(ctx, *objects)
		return float64(*objects) / took.Seconds(), err
	}
	healthy, err := rate()
	if err != nil {
		return err
	}
	if _, err := f.quiet(ctx); err != nil {
		return err
	}
	// Its connections stay open, and nothing comes back.
	if err := f.members[2].APIServer.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	hanging, err := rate()
	if err != nil {
		return err
	}
	l.report(figure{"Objects per second while one member hangs", "/s", hanging, "none hanging", healthy, atLeast(0.9)})
	return nil
}

// membership has a member join and be relabelled, which moves one load and not another.
func membership(ctx context.Context, l *lab) error {
	f, err := l.fleet(ctx, 0)
	if err != nil {
		return err
	}
	for range 2 {
		if _, err := f.join(ctx, "--label", "staying=yes", "--label", "moving=yes"); err != nil {
			return err
		}
	}
	first := f.members
	for _, name := range []string{"staying", "moving"} {
		load, err := f.federated(ctx, name, first, map[string]string{name: "yes"})
		if err != nil {
			return err
		}
		if _, err := load.burst(ctx, *objects); err != nil {
			return err
		}
	}

	rewritten := func(name string, change func() error, copies int) error {
		if _, err := f.quiet(ctx); err != nil {
			return err
		}
		before, err := f.versions(ctx, "staying", first)
		if err != nil {
			return err
		}
		if err := change(); err != nil {
			return err
		}
		if err := awaitCopies(ctx, f.members[2], "moving", copies); err != nil {
			return err
		}
		if _, err := f.quiet(ctx); err != nil {
			return err
		}
		after, err := f.versions(ctx, "staying", first)
		if err == nil {
			l.report(figure{name: "Objects rewritten, though not moved, by " + name, value: float64(after.written(before)), goal: atMost(0)})
		}
		return err
	}
	if err := rewritten("a join", func() error { _, err := f.join(ctx); return err }, 0); err != nil {
		return err
	}
	// A load has one object more than its burst.
	return rewritten("a new label", func() error {
		_, err := f.hub.Kubectl("label", "federatedcluster", f.members[2].name, "moving=yes").Run(ctx)
		return err
	}, *objects+1)
}

func awaitCopies(ctx context.Context, m member, namespace string, count int) error {
	return poll(ctx, func(ctx context.Context) (bool, error) {
		list, err := m.Kube.AppsV1().Deployments(namespace).List(ctx, metav1.ListOptions{})
		return err == nil && len(list.Items) == count, err
	})
}
