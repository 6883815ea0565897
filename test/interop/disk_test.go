package interop

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

var diskStall = flag.Duration("disk-stall", 11*time.Second, "how long the disk stalls; more than 10s")

func diskWrite(ctx context.Context, kube kubernetes.Interface, name string, size int) error {
	_, err := kube.CoreV1().ConfigMaps("default").Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"value": strings.Repeat("x", size)},
	}, metav1.CreateOptions{})
	return err
}

func diskRead(t *testing.T, kube kubernetes.Interface) (names []string) {
	list, err := kube.CoreV1().ConfigMaps("default").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	for _, item := range list.Items {
		_, err := kube.CoreV1().ConfigMaps("default").Get(t.Context(), item.Name, metav1.GetOptions{})
		require.NoError(t, err)
		names = append(names, item.Name)
	}
	return names
}

// diskTamper has strace do something to each of the hub's syncs until undo is called.
func diskTamper(t *testing.T, hub *stock.Hub, injection string) (undo func()) {
	strace := stock.Command{Program: "strace", Args: []string{
		"-f", "-p", strconv.Itoa(hub.Pid()), "-e", "trace=fsync,fdatasync", "-e", "inject=fsync,fdatasync:" + injection,
	}}.Background(t)
	diskAwaitLog(t, strace, "attached")
	return func() {
		require.NoError(t, strace.Signal(syscall.SIGINT))
		_ = strace.Wait(t.Context()) // It ends by the same signal.
	}
}

func diskAwaitLog(t *testing.T, process *stock.Process, text string) {
	t.Helper()
	require.NoError(t, process.Await(t.Context(), func(context.Context) error {
		if !strings.Contains(process.Stderr(), text) {
			return fmt.Errorf("%q has not been logged", text)
		}
		return nil
	}))
}

func TestDiskSyncsComeBeforeAcknowledgements(t *testing.T) {
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t)})
	ctx := t.Context()

	undo := diskTamper(t, hub, "delay_exit=500000")
	took := make(chan time.Duration)
	for i := range 6 {
		go func() {
			started := time.Now()
			assert.NoError(t, diskWrite(ctx, hub.Kube, fmt.Sprint("delayed-", i), 1))
			took <- time.Since(started)
		}()
	}
	for range 6 {
		assert.GreaterOrEqual(t, <-took, 500*time.Millisecond, "also for writes that share a commit")
	}
	undo()

	undo = diskTamper(t, hub, "error=EIO")
	assert.ErrorContains(t, diskWrite(ctx, hub.Kube, "unsynced", 1), "disk I/O error")
	assert.NotContains(t, diskRead(t, hub.Kube), "unsynced")
	undo()

	undo = diskTamper(t, hub, fmt.Sprint("delay_exit=", diskStall.Microseconds()))
	stalled := make(chan error)
	go func() { stalled <- diskWrite(ctx, hub.Kube, "stalled", 1) }()
	diskAwaitLog(t, hub.Process, "The disk is not responding")
	assert.Contains(t, diskRead(t, hub.Kube), "delayed-0", "reads go on")
	diskAwaitLog(t, hub.Process, "The disk responds again")
	undo()
	require.NoError(t, <-stalled)

	hub.Kill()
	require.NoError(t, hub.Start(ctx))
	assert.Contains(t, diskRead(t, hub.Kube), "stalled")
}

func TestDiskFullIsReportedAndWritesResume(t *testing.T) {
	ctx, disk := t.Context(), t.TempDir()
	// The filesystem exists only for the hub, and goes with it.
	hub := stock.Command{Program: "unshare", Args: []string{
		"-m", "sh", "-c", `mount -t tmpfs -o size=32m small "$1" && exec "$2" up --listen 127.0.0.1:0 --data-dir "$1/hub"`, "sh", disk, fleet.Binary(t),
	}}.Background(t)
	require.NoError(t, hub.AwaitOutput(ctx, "flotilla is ready"))
	inside := filepath.Join("/proc", strconv.Itoa(hub.Pid()), "root", disk)
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(inside, "hub", "admin.kubeconfig"))
	require.NoError(t, err)
	config.QPS = -1
	kube := kubernetes.NewForConfigOrDie(config)

	ballast := filepath.Join(inside, "ballast")
	require.ErrorIs(t, os.WriteFile(ballast, make([]byte, 32<<20), 0o600), syscall.ENOSPC)
	// The write-ahead log may have room of its own for a while.
	var acknowledged []string
	var refusal error
	for i := 0; refusal == nil; i++ {
		require.Less(t, i, 200, "writes never failed")
		if refusal = diskWrite(ctx, kube, fmt.Sprint("filler-", i), 200_000); refusal == nil {
			acknowledged = append(acknowledged, fmt.Sprint("filler-", i))
		}
	}
	assert.ErrorContains(t, refusal, "the disk that holds "+filepath.Join(disk, "hub")+" is full")
	assert.Subset(t, diskRead(t, kube), acknowledged, "reads go on")
	diskAwaitLog(t, hub, "is full")

	// A backup is the first thing that one wants then.
	archive := filepath.Join(t.TempDir(), "hub.tar.gz")
	stock.Command{Program: "nsenter", Args: []string{
		"-m", "-t", strconv.Itoa(hub.Pid()), fleet.Binary(t), "backup", archive, "--data-dir", filepath.Join(disk, "hub"),
	}}.Must(t)

	require.NoError(t, errors.Join(os.Remove(ballast), diskWrite(ctx, kube, "resumed", 200_000)))
	assert.Subset(t, diskRead(t, kube), append(acknowledged, "resumed"))
	assert.NoError(t, hub.Stop())
}
