package main

import (
	"context"
	"strconv"
)

func init() {
	register("idle", idle)
	register("sandboxes", sandboxes)
}

func idle(ctx context.Context, l *lab) error {
	memory, cpu, err := atRest(ctx, l, 3, 0)
	if err != nil {
		return err
	}
	l.report(figure{name: "Idle memory, three members joined", unit: "MiB", value: memory, goal: atMost(220)})
	l.report(figure{name: "Idle CPU, three members joined", unit: "% of a core", value: cpu})
	return nil
}

// sandboxes compares a hub that has one with a hub that has more.
func sandboxes(ctx context.Context, l *lab) error {
	const further = 4
	fewMemory, fewCPU, err := atRest(ctx, l, 0, 1)
	if err != nil {
		return err
	}
	manyMemory, manyCPU, err := atRest(ctx, l, 0, 1+further)
	if err != nil {
		return err
	}
	l.report(figure{name: "Memory for each further idle sandbox", unit: "MiB", value: (manyMemory - fewMemory) / further, goal: atMost(70)})
	l.report(figure{name: "CPU for each further idle sandbox", unit: "% of a core", value: (manyCPU - fewCPU) / further, goal: atMost(1.5)})
	return nil
}

// atRest returns the MiB and the percentage of a core that a hub takes with nothing to do.
func atRest(ctx context.Context, l *lab, members, sandboxes int) (memory, cpu float64, err error) {
	f, err := l.fleet(ctx, members, "--sandbox", strconv.Itoa(sandboxes))
	if err != nil {
		return 0, 0, err
	}
	defer f.close()
	if err := pause(ctx, *idleTime); err != nil {
		return 0, 0, err
	}
	before, err := f.usage(ctx)
	if err != nil {
		return 0, 0, err
	}
	var after usage
	err = f.profiled(ctx, strconv.Itoa(sandboxes), func() (err error) {
		if err = pause(ctx, *idleTime); err == nil {
			after, err = f.usage(ctx)
		}
		return err
	})
	return after.memory, 100 * (after.cpu - before.cpu).Seconds() / idleTime.Seconds(), err
}
