// Package tour decides what "flotilla demo" does, and what each step must lead to.
//
// It prints only what the members themselves report, and fails if that does not
// come to match what the policy promises.
package tour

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
	"github.com/flotilla-sh/flotilla/examples/demo"
)

var (
	members = []string{"member-1", "member-2", "member-3"}
	// web names every object of the application.
	web = client.ObjectKey{Namespace: "shop", Name: "web"}
)

// shares are replicas by member. One that is left out is down.
type shares map[string]int32

type tour struct {
	hub     *embed.Hub
	client  client.Client
	members map[string]client.Client
}

type step struct {
	story string
	// act may be nil.
	act func(context.Context) error
	// look reports what it sees, and an error until that is what should be.
	look func(context.Context) (string, error)
}

// Run takes a hub with three sandboxes and a gateway through the tour. Each step may take patience.
func Run(ctx context.Context, hub *embed.Hub, out io.Writer, patience time.Duration) error {
	t, err := connect(hub)
	if err != nil {
		return err
	}
	six := shares{"member-1": 3, "member-2": 2, "member-3": 1}
	twelve := shares{"member-1": 6, "member-2": 4, "member-3": 2}
	outage := shares{"member-2": 8, "member-3": 4}
	stop := func(ctx context.Context) error { return hub.StopSandbox(ctx, "member-1") }
	resume := func(ctx context.Context) error { return hub.ResumeSandbox(ctx, "member-1") }

	for i, s := range []step{
		{"Apply a Deployment of 6 replicas, its ConfigMap and Service, and a policy that divides them 3:2:1.", t.apply, t.running(six)},
		{"Scale the Deployment to 12, on the hub.", t.scale, t.running(twelve)},
		{"Call the application through the hub's gateway.", nil, t.answering(twelve)},
		{"Switch member-1 off, and call again at once.", stop, t.answeringAtOnce},
		{"Wait for its replicas to move to the others.", nil, t.running(outage)},
		{"Switch member-1 on. The split goes back to the weights.", resume, t.running(twelve)},
	} {
		fmt.Fprintf(out, "\n%d. %s\n\n", i+1, s.story)
		if err := s.run(ctx, out, patience); err != nil {
			return err
		}
	}
	return nil
}

func connect(hub *embed.Hub) (t *tour, err error) {
	t = &tour{hub: hub, members: map[string]client.Client{}}
	options := client.Options{Scheme: embed.Scheme()}
	if t.client, err = client.New(hub.RESTConfig(), options); err != nil {
		return nil, err
	}
	for _, name := range members {
		config, err := hub.MemberRESTConfig(name)
		if err != nil {
			return nil, err
		}
		if t.members[name], err = client.New(config, options); err != nil {
			return nil, err
		}
	}
	return t, nil
}

func (s step) run(ctx context.Context, out io.Writer, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var seen string
	var err error
	if s.act != nil {
		err = s.act(ctx)
	}
	if err == nil {
		// The last look tells the outcome, unless the deadline cut it short.
		_ = wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			if report, lacking := s.look(ctx); lacking == nil || ctx.Err() == nil || err == nil {
				seen, err = report, lacking
			}
			return err == nil || errors.Is(err, errRequestLost), nil
		})
	}
	for line := range strings.Lines(seen) {
		fmt.Fprint(out, "   ", line)
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("the fleet did not settle within %s: %w\nOn a busy machine, allow longer with --timeout; -v 1 shows the hub's log.", patience, err)
	}
	return err
}

func (t *tour) apply(ctx context.Context) error {
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(demo.Manifests))
	for {
		var object unstructured.Unstructured
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := t.client.Create(ctx, &object); err != nil {
			return fmt.Errorf("create %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
}

func (t *tour) scale(ctx context.Context) error {
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: web.Namespace, Name: web.Name}}
	return t.client.Patch(ctx, deployment, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"replicas":12}}`)))
}
