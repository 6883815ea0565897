// Command bench decides how fast and how small the hub is. It runs the real
// binary against stock kube-apiserver members, takes each figure beside a
// baseline from the same run, and prints their ratio.
//
//	FLOTILLA_BINARY=bin/flotilla go run ./test/bench -run propagation
//
// A file adds a benchmark by calling register from init.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

var (
	pattern  = flag.String("run", "", "run only the benchmarks whose name matches this regular expression")
	runs     = flag.Int("runs", 3, "runs of each benchmark, each on fresh processes")
	profiles = flag.String("profiles", "", "save the hub's CPU and heap profiles in this directory; it slows the hub a little")
	patience = flag.Duration("timeout", 30*time.Minute, "limit for one run of one benchmark")

	objects     = flag.Int("objects", 300, "Deployments in a burst")
	singles     = flag.Int("singles", 30, "samples for a median time")
	fewObjects  = flag.Int("few-objects", 1000, "Deployments placed before a restart, and at the small end of growth")
	manyObjects = flag.Int("many-objects", 10000, "Deployments at the large end of growth")
	manyMembers = flag.Int("many-members", 30, "members at the large end of growth; each needs about 300 MiB")
	idleTime    = flag.Duration("idle", 30*time.Second, "time to settle before an idle figure, and to measure idle CPU")
)

// A benchmark takes its figures once, and reports them to the lab.
type benchmark func(ctx context.Context, l *lab) error

var benchmarks = map[string]benchmark{}

func register(name string, b benchmark) { benchmarks[name] = b }

func main() {
	log.SetFlags(log.Ltime)
	ctrllog.SetLogger(logr.Discard())
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, "Benchmarks: %v\n", slices.Sorted(maps.Keys(benchmarks)))
		flag.PrintDefaults()
	}
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	chosen, err := regexp.Compile(*pattern)
	if err != nil {
		return fmt.Errorf("-run: %w", err)
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(benchmarks)), func(name string) bool { return !chosen.MatchString(name) })
	if len(names) == 0 {
		return fmt.Errorf("-run %s matches none of %v", *pattern, slices.Sorted(maps.Keys(benchmarks)))
	}
	if min(*runs, *objects, *singles, *fewObjects, *manyObjects, *manyMembers, int(*idleTime)) < 1 {
		return errors.New("every count and time must be above zero")
	}
	if os.Getenv("FLOTILLA_BINARY") == "" {
		return errors.New("set FLOTILLA_BINARY to the flotilla program, or use make bench")
	}
	binary, err := filepath.Abs(os.Getenv("FLOTILLA_BINARY"))
	if err != nil {
		return err
	}

	// One benchmark that fails does not cost the figures of the others.
	var figures []figure
	var failures error
	for _, name := range names {
		for i := 1; i <= *runs && ctx.Err() == nil; i++ {
			log.Printf("%s, run %d of %d", name, i, *runs)
			l := &lab{name: fmt.Sprintf("%s-%d", name, i), binary: binary}
			err := l.run(ctx, benchmarks[name])
			figures = append(figures, l.figures...)
			if err != nil {
				failures = errors.Join(failures, fmt.Errorf("%s: %w", name, err))
				break
			}
		}
	}
	return errors.Join(printTable(os.Stdout, figures), failures, ctx.Err())
}
