package main

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func init() { register("propagation", propagation) }

// cost is what a load's objects take, each.
type cost struct {
	rate, writes float64
	cpu, latency time.Duration
}

// propagation compares the hub with a client that writes the copies itself.
func propagation(ctx context.Context, l *lab) error {
	f, err := l.fleet(ctx, 3)
	if err != nil {
		return err
	}
	baseline, err := f.direct(ctx, "direct")
	if err != nil {
		return err
	}
	federated, err := f.federated(ctx, "federated", f.members, nil)
	if err != nil {
		return err
	}
	// Whichever load came first would otherwise warm the members up for the other.
	if _, err := baseline.burst(ctx, *objects/3+1); err != nil {
		return err
	}
	direct, err := f.cost(ctx, baseline)
	if err != nil {
		return err
	}
	ours, err := f.cost(ctx, federated)
	if err != nil {
		return err
	}
	l.report(figure{"Objects per second, to three members", "/s", ours.rate, "direct", direct.rate, atLeast(0.4)})
	l.report(figure{"Median time to reach all members", "ms", ms(ours.latency), "direct", ms(direct.latency), atMost(2.5)})
	l.report(figure{name: "Hub writes for each object", value: ours.writes, goal: atMost(7.5)})
	l.report(figure{"Hub CPU for each object", "ms", ms(ours.cpu), "direct", ms(direct.cpu), atMost(8)})

	// Changing one copy again and again would be a fight, which the hub slows.
	var victim int64
	repair, err := medianOf(ctx, func(ctx context.Context) (time.Duration, error) {
		victim++
		return federated.repair(ctx, deploymentName(victim))
	})
	if err != nil {
		return err
	}
	l.report(figure{"A changed copy put back", "ms", ms(repair), "a new object", ms(ours.latency), atMost(1)})
	return nil
}

func (f *fleet) cost(ctx context.Context, load *load) (c cost, err error) {
	before, err := f.quiet(ctx)
	if err != nil {
		return c, err
	}
	var after usage
	if err := f.profiled(ctx, load.namespace, func() error {
		took, err := load.burst(ctx, *objects)
		if err != nil {
			return err
		}
		c.rate = float64(*objects) / took.Seconds()
		after, err = f.quiet(ctx)
		return err
	}); err != nil {
		return c, err
	}
	c.writes = float64(after.writes-before.writes) / float64(*objects)
	c.cpu = (after.cpu - before.cpu) / time.Duration(*objects)
	c.latency, err = medianOf(ctx, load.single)
	return c, err
}

// repair changes a copy in the first member, and returns how long it stayed changed.
func (l *load) repair(ctx context.Context, name string) (time.Duration, error) {
	deployments := l.members[0].AppsV1().Deployments(l.namespace)
	victim, err := deployments.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return 0, err
	}
	a, start := l.expect(victim.Name, victim.Generation+2, 1), time.Now()
	patch := `[{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "changed"}]`
	if _, err := deployments.Patch(ctx, victim.Name, types.JSONPatchType, []byte(patch), metav1.PatchOptions{}); err != nil {
		return 0, err
	}
	return a.since(ctx, start)
}
