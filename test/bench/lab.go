package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/api/client/clientset/versioned/scheme"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// A lab is one run of one benchmark. It owns the files and processes.
type lab struct {
	name, binary, dir string
	figures           []figure
	closers           []func()
}

func (l *lab) run(ctx context.Context, b benchmark) (err error) {
	if l.dir, err = os.MkdirTemp("", "flotilla-bench-"); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, *patience)
	err = b(ctx, l)
	cancel()
	for _, closer := range slices.Backward(l.closers) {
		closer()
	}
	if err != nil {
		return fmt.Errorf("%w (the logs are in %s)", err, l.dir)
	}
	return os.RemoveAll(l.dir)
}

// onClose runs closer when the run ends, last first.
func (l *lab) onClose(closer func()) { l.closers = append(l.closers, closer) }

func (l *lab) report(f figure) {
	line := fmt.Sprintf("  %s: %s %s", f.name, number(f.value), f.unit)
	if f.against != "" {
		line += fmt.Sprintf(" (%s %s)", number(f.baseline), f.against)
	}
	log.Print(line)
	l.figures = append(l.figures, f)
}

// A fleet is a hub and its stock members, which share one etcd.
type fleet struct {
	lab *lab
	hub *stock.Hub
	// client knows the hub's own kinds; hub.Kube has the built-in ones.
	client  client.Client
	members []member
	etcd    *stock.Etcd
}

type member struct {
	name string
	*stock.Cluster
}

// fleet starts a hub with further flags for up, and joins members named member-1 and on.
func (l *lab) fleet(ctx context.Context, members int, args ...string) (*fleet, error) {
	dir, err := os.MkdirTemp(l.dir, "hub-")
	if err != nil {
		return nil, err
	}
	f := &fleet{lab: l}
	if f.hub, err = stock.StartHub(ctx, dir, stock.HubOptions{Binary: l.binary, Args: args}); err != nil {
		return nil, err
	}
	l.onClose(f.close)
	if f.client, err = client.New(f.hub.Config, client.Options{Scheme: scheme.Scheme}); err != nil {
		return nil, err
	}
	for range members {
		if _, err := f.join(ctx); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// join starts one more member and joins it, with further flags for join.
func (f *fleet) join(ctx context.Context, args ...string) (member, error) {
	m := member{name: fmt.Sprintf("member-%d", len(f.members)+1)}
	dir, err := os.MkdirTemp(f.lab.dir, m.name+"-")
	if err != nil {
		return m, err
	}
	if f.etcd == nil {
		if f.etcd, err = stock.StartEtcd(ctx, dir, nil); err != nil {
			return m, err
		}
	}
	if m.Cluster, err = stock.StartCluster(ctx, dir, stock.ClusterOptions{Etcd: f.etcd}); err != nil {
		return m, err
	}
	f.members = append(f.members, m)
	_, err = f.hub.Join(m.name, m.Cluster).With(args...).Run(ctx)
	return m, err
}

// close frees the machine for the next fleet. The end of the run calls it too.
func (f *fleet) close() {
	f.hub.Kill()
	for _, m := range f.members {
		m.Close()
	}
	if f.etcd != nil {
		f.etcd.Kill()
	}
}

// protobuf returns a client that takes as little as it can of the CPU under test.
func protobuf(config *rest.Config) (kubernetes.Interface, error) {
	config = rest.CopyConfig(config)
	config.ContentType = runtime.ContentTypeProtobuf
	return kubernetes.NewForConfig(config)
}

func poll(ctx context.Context, done wait.ConditionWithContextFunc) error {
	return wait.PollUntilContextCancel(ctx, 250*time.Millisecond, true, done)
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
