// Package demo runs the steps of "flotilla demo", and checks where each one leads.
//
// It prints only what the members themselves report, and fails if that does not
// come to match what the policy promises.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/embed"
	example "github.com/flotilla-sh/flotilla/examples/demo"
)

var (
	members = []string{"member-1", "member-2", "member-3"}
	// web names every object of the application.
	web = client.ObjectKey{Namespace: "shop", Name: "web"}
)

// errBrokenPromise ends the demo at once, since a retry would hide the failure.
var errBrokenPromise = errors.New("the fleet did not do as promised")

// shares are replicas by member. One that is left out is down.
type shares map[string]int32

type demo struct {
	client  client.Client
	members map[string]client.Client
}

type step struct {
	title string
	// act may be nil.
	act func(context.Context) error
	// check describes the fleet, and returns an error until the step has had its effect.
	check func(context.Context) (string, error)
}

// Run takes a hub with three sandboxes and a gateway through the demo. timeout applies to each step.
func Run(ctx context.Context, hub *embed.Hub, out io.Writer, timeout time.Duration) error {
	d, err := connect(hub)
	if err != nil {
		return err
	}
	six := shares{"member-1": 3, "member-2": 2, "member-3": 1}
	twelve := shares{"member-1": 6, "member-2": 4, "member-3": 2}
	outage := shares{"member-2": 8, "member-3": 4}
	stop := func(ctx context.Context) error { return hub.StopSandbox(ctx, "member-1") }
	resume := func(ctx context.Context) error { return hub.ResumeSandbox(ctx, "member-1") }
	bad := &release{demo: d}

	for i, s := range []step{
		{"Apply a Deployment of 6 replicas, its ConfigMap and Service, and a policy that divides them 3:2:1.", d.apply, d.replicasRun(six)},
		{"Scale the Deployment to 12, on the hub.", d.scale, d.replicasRun(twelve)},
		{"Call the application through the hub's gateway.", nil, d.allPodsAnswer(twelve)},
		{"Switch member-1 off, and call again at once.", stop, d.noRequestFails},
		{"Wait for its replicas to move to the others.", nil, d.replicasRun(outage)},
		{"Switch member-1 on. The split goes back to the weights.", resume, d.replicasRun(twelve)},
		{"Give the policy stages, with " + canary + " as the canary.", bad.addStages, bad.staged},
		{"Ship a bad image, and keep calling. It stops at the canary, and is rolled back.", bad.ship, bad.rolledBack(twelve)},
	} {
		fmt.Fprintf(out, "\n%d. %s\n\n", i+1, s.title)
		if err := s.run(ctx, out, timeout); err != nil {
			return err
		}
	}
	return nil
}

func connect(hub *embed.Hub) (d *demo, err error) {
	d = &demo{members: map[string]client.Client{}}
	options := client.Options{Scheme: embed.Scheme()}
	if d.client, err = client.New(hub.RESTConfig(), options); err != nil {
		return nil, err
	}
	for _, name := range members {
		config, err := hub.MemberRESTConfig(name)
		if err != nil {
			return nil, err
		}
		if d.members[name], err = client.New(config, options); err != nil {
			return nil, err
		}
	}
	return d, nil
}

func (s step) run(ctx context.Context, out io.Writer, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var seen string
	var err error
	if s.act != nil {
		err = s.act(ctx)
	}
	if err == nil {
		// Keep the result of the last check that the deadline did not interrupt.
		_ = wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			if report, unmet := s.check(ctx); unmet == nil || ctx.Err() == nil || err == nil {
				seen, err = report, unmet
			}
			return err == nil || errors.Is(err, errBrokenPromise), nil
		})
	}
	for line := range strings.Lines(seen) {
		fmt.Fprintln(out, strings.TrimRight("   "+line, " \n"))
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("the fleet did not settle within %s: %w\nOn a busy machine, allow longer with --timeout; -v 1 shows the hub's log.", timeout, err)
	}
	return err
}

func (d *demo) apply(ctx context.Context) error {
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(example.Manifests))
	for {
		var object unstructured.Unstructured
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := d.client.Create(ctx, &object); err != nil {
			return fmt.Errorf("create %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
}

func (d *demo) scale(ctx context.Context) error {
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: web.Namespace, Name: web.Name}}
	return d.client.Patch(ctx, deployment, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"replicas":12}}`)))
}
