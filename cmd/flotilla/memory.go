package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// heapUse is the Go heap, in bytes.
type heapUse struct {
	// live is what the last collection kept; held adds garbage and free pages.
	live, held uint64
	// allocated counts from the start of the process.
	allocated uint64
}

func readHeapUse() heapUse {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/memory/classes/heap/free:bytes"}, {Name: "/gc/heap/allocs:bytes"},
	}
	metrics.Read(samples)
	return heapUse{
		live:      samples[0].Value.Uint64(),
		held:      samples[1].Value.Uint64() + samples[2].Value.Uint64(),
		allocated: samples[3].Value.Uint64(),
	}
}

// worthReturning reports whether the process has been at rest since before, with
// enough to give back to be worth a collection.
func worthReturning(before, now heapUse) bool {
	atRest := now.allocated-before.allocated < now.live/16
	return atRest && now.held > now.live+max(now.live/8, 8<<20)
}

// headroom is the garbage that a small heap may gather between collections. Collecting
// every few dozen MiB, as Go would, costs a tenth of the CPU in a burst.
const headroom = 192 << 20

// gcPercent lets a large heap grow by a third. Pages that it grows into are seldom emptied
// again, since what stays is scattered among the garbage.
func gcPercent(live uint64) int {
	return int(min(max(100*headroom/max(live, 1), 33), 400))
}

// paceCollections sets the pace now and after each collection, unless the user has.
func paceCollections() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent(readHeapUse().live))
		runtime.AddCleanup(new(heapUse), func(struct{}) { paceCollections() }, struct{}{})
	}
}

// returnIdleMemory gives the system back what a start or a burst of work left
// behind. Go would keep twice the live heap for ever, though a hub mostly rests.
// It is here, not in embed, because a host program's heap is its own business.
func returnIdleMemory(ctx context.Context) {
	ticker := time.NewTicker(5 * time.Second)
	defer ticker.Stop()
	for before := readHeapUse(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		now := readHeapUse()
		if worthReturning(before, now) {
			debug.FreeOSMemory()
		}
		before = now
	}
}
