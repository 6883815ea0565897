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

// worthReturning reports whether the process has been idle since before, and holds
// enough unused memory to be worth a collection.
func worthReturning(before, now heapUse) bool {
	atRest := now.allocated-before.allocated < now.live/16
	return atRest && now.held > now.live+max(now.live/8, 8<<20)
}

// headroom is the garbage that a small heap may gather between collections. Collecting
// every few dozen MiB, as Go would, costs a tenth of the CPU in a burst.
const headroom = 192 << 20

// gcPercent lets a small heap grow by headroom, and a large one by only a third. Memory that
// a heap grows into is seldom given back, because live objects end up on most of its pages.
func gcPercent(live uint64) int {
	return int(min(max(100*headroom/max(live, 1), 33), 400))
}

// paceCollections applies gcPercent now and after each collection, unless GOGC is set.
func paceCollections() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent(readHeapUse().live))
		runtime.AddCleanup(new(heapUse), func(struct{}) { paceCollections() }, struct{}{})
	}
}

// returnIdleMemory gives the system back what a start or a burst of work left
// behind. Go would keep twice the live heap for ever, though a hub mostly rests.
// It is not in embed, which must not tune the heap of a host program.
func returnIdleMemory(ctx context.Context) {
	for before := readHeapUse(); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(5 * time.Second):
		}
		now := readHeapUse()
		if worthReturning(before, now) {
			debug.FreeOSMemory()
		}
		before = now
	}
}
