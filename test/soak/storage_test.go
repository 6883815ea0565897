// Package soak holds the tests that take minutes to show that a hub can run
// for years. "make soak" runs them; they need etcd and kube-apiserver on PATH.
package soak

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

var (
	updates = flag.Int("updates", 100_000, "how many updates the growth test makes")
	idle    = flag.Duration("idle", 5*time.Minute, "how long the idle test watches")
)

// diskBound is what the manual promises for the database and its log beyond the live objects.
const diskBound = 160 << 20

func TestMain(m *testing.M) { fleet.Main(m) }

func TestUpdatesLevelOff(t *testing.T) {
	const objects, writers, stages = 100, 10, 10
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t)})
	maps := hub.Kube.CoreV1().ConfigMaps("default")
	var all [objects]*corev1.ConfigMap
	for i := range all {
		var err error
		all[i], err = maps.Create(t.Context(), &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("object-", i)}, Data: map[string]string{"padding": strings.Repeat("x", 2500)},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	// A reader that never reads must hold nothing back.
	stuck, err := maps.Watch(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	defer stuck.Stop()

	var memory [stages]int64
	for stage := range stages {
		var group sync.WaitGroup
		for writer := range writers {
			group.Go(func() {
				for i := writer; i < *updates/stages; i += writers {
					object := all[i%objects]
					object.Data["count"] = fmt.Sprint(stage, "-", i)
					updated, err := maps.Update(t.Context(), object, metav1.UpdateOptions{})
					if !assert.NoError(t, err) {
						return
					}
					all[i%objects] = updated
				}
			})
		}
		group.Wait()
		disk := size(t, filepath.Join(hub.DataDir, "hub.db")) + size(t, filepath.Join(hub.DataDir, "hub.db-wal"))
		memory[stage] = resident(t, hub.Pid())
		t.Logf("%7d updates: %3d MiB on disk, %4d MiB resident", (stage+1)**updates/stages, disk>>20, memory[stage]>>20)
		require.Less(t, disk, int64(diskBound))
	}
	// Caches have filled by half way.
	assert.Less(t, memory[stages-1], slices.Max(memory[:stages/2])*5/4)
}

func TestAnIdleHubLeavesTheDiskAlone(t *testing.T) {
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t)})
	for _, name := range []string{"oslo", "lima", "pune"} {
		hub.Join(name, stock.TestCluster(t, stock.ClusterOptions{})).Must(t)
	}
	// Any write to any object raises the revision.
	revision := func() int64 {
		list, err := hub.Kube.CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		number, err := strconv.ParseInt(list.ResourceVersion, 10, 64)
		require.NoError(t, err)
		return number
	}
	// The passing of time is the subject here. First the joins' last writes settle.
	time.Sleep(15 * time.Second)
	before := revision()
	time.Sleep(*idle)
	writes := revision() - before
	t.Logf("%d writes in %s", writes, *idle)
	assert.LessOrEqual(t, writes, int64(2))
}

func size(t *testing.T, path string) int64 {
	info, err := os.Stat(path)
	require.NoError(t, err)
	return info.Size()
}

func resident(t *testing.T, pid int) int64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(t, err)
	kib, err := strconv.ParseInt(string(regexp.MustCompile(`VmRSS:\s+(\d+)`).FindSubmatch(status)[1]), 10, 64)
	require.NoError(t, err)
	return kib << 10
}
