package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/prometheus/procfs"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

// usage is what the hub has spent since it was first started.
type usage struct {
	cpu time.Duration
	// writes is the store's revision, which every write raises by one.
	writes int64
	// memory is the resident set in MiB, the program's own pages included.
	memory float64
}

func (f *fleet) usage(ctx context.Context) (usage, error) {
	process, err := procfs.NewProc(f.hub.Pid())
	if err != nil {
		return usage{}, err
	}
	stat, err := process.Stat()
	if err != nil {
		return usage{}, err
	}
	list, err := f.hub.Kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return usage{}, err
	}
	revision, err := strconv.ParseInt(list.ResourceVersion, 10, 64)
	return usage{time.Duration(stat.CPUTime() * float64(time.Second)), revision, float64(stat.ResidentMemory()) / (1 << 20)}, err
}

// quietTime without a write means that the hub has finished.
const quietTime = 3 * time.Second

// quiet waits until the hub has stopped writing.
func (f *fleet) quiet(ctx context.Context) (usage, error) {
	var last usage
	for {
		now, err := f.usage(ctx)
		if err != nil || now.writes == last.writes {
			return now, err
		}
		last = now
		if err := pause(ctx, quietTime); err != nil {
			return now, err
		}
	}
}

// lastWrite is quiet for a caller that wants the time. It looks often, which costs the hub a little CPU.
func (f *fleet) lastWrite(ctx context.Context) (time.Time, error) {
	var writes int64
	last := time.Now()
	for time.Since(last) < quietTime {
		now, err := f.usage(ctx)
		if err != nil {
			return last, err
		}
		if now.writes != writes {
			writes, last = now.writes, time.Now()
		}
		if err := pause(ctx, quietTime/20); err != nil {
			return last, err
		}
	}
	return last, nil
}

// versions holds the resourceVersion of every object in a namespace, on the hub
// and in the members.
type versions map[types.UID]string

func (f *fleet) versions(ctx context.Context, namespace string, members []member) (versions, error) {
	configs := []*rest.Config{f.hub.Config}
	for _, m := range members {
		configs = append(configs, m.Config)
	}
	all := versions{}
	for _, config := range configs {
		if err := all.add(ctx, config, namespace); err != nil {
			return nil, fmt.Errorf("list namespace %s at %s: %w", namespace, config.Host, err)
		}
	}
	return all, nil
}

func (v versions) add(ctx context.Context, config *rest.Config, namespace string) error {
	config = rest.CopyConfig(config)
	config.WarningHandler = rest.NoWarnings{}
	kinds, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	lists, err := kinds.ServerPreferredNamespacedResources()
	if err != nil {
		return err
	}
	var resources map[schema.GroupVersionResource]struct{}
	if resources, err = discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list"}}, lists)); err != nil {
		return err
	}
	objects, err := metadata.NewForConfig(config)
	if err != nil {
		return err
	}
	for resource := range resources {
		list, err := objects.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, object := range list.Items {
			v[object.UID] = object.ResourceVersion
		}
	}
	return nil
}

// written counts the objects that were made, changed or removed since before.
func (v versions) written(before versions) (count int) {
	for uid, version := range v {
		if before[uid] != version {
			count++
		}
	}
	for uid := range before {
		if _, kept := v[uid]; !kept {
			count++
		}
	}
	return count
}

// profiled runs work, and with -profiles saves the hub's profiles under phase.
// The CPU profile comes in slices, which go tool pprof adds up when given them all.
func (f *fleet) profiled(ctx context.Context, phase string, work func() error) error {
	if *profiles == "" {
		return work()
	}
	if err := os.MkdirAll(*profiles, 0o750); err != nil {
		return err
	}
	save := func(name string, request *rest.Request) error {
		data, err := request.DoRaw(ctx)
		if err != nil {
			return fmt.Errorf("take the profile %s: %w", name, err)
		}
		return os.WriteFile(filepath.Join(*profiles, f.lab.name+"-"+phase+"-"+name+".pprof"), data, 0o600)
	}
	hub := f.hub.Kube.Discovery().RESTClient()
	working, done := context.WithCancel(ctx)
	saved := make(chan error, 1)
	go func() {
		var err error
		for i := 1; err == nil && working.Err() == nil; i++ {
			err = save(fmt.Sprintf("cpu-%03d", i), hub.Get().AbsPath("/debug/pprof/profile").Param("seconds", "5"))
		}
		saved <- err
	}()
	err := work()
	done()
	return errors.Join(err, <-saved, save("heap", hub.Get().AbsPath("/debug/pprof/heap").Param("gc", "1")))
}
