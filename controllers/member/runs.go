package member

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// mostRuns bounds a member's known runs, which pile up only while attempts to record one fail.
const mostRuns = 8

// knownRuns are the runs of this hub that a member's claim may name, oldest first: the one that it
// named when the hub last looked, and those that the hub has since set out to write there.
//
// A run is a number and a random word, as in 12-K7QX2MAB. Each has a higher number than the one that it
// replaces. The list is the member's own, so it stays short however long the member is away.
type knownRuns []string

func runNumber(run string) int64 {
	digits, _, _ := strings.Cut(run, "-")
	number, err := strconv.ParseUint(digits, 10, 48)
	if err != nil {
		return 0
	}
	return int64(number)
}

// foreign reports whether a run in the member's claim is another hub's. One from before
// those that are known is not: the member has gone back in time, as after a restore of its own.
func (k knownRuns) foreign(run string) bool {
	return run != "" && !slices.Contains(k, run) && (len(k) == 0 || runNumber(run) >= runNumber(k[0]))
}

// next returns the run to write over held, and the list to store before that. own is the last run that
// this process made. It serves again if its write has not arrived, so a retry stores nothing new.
func (k knownRuns) next(held, own string) (string, knownRuns) {
	// A write that timed out may yet arrive, so the runs after held stay known.
	later := slices.DeleteFunc(slices.Clone(k), func(run string) bool { return runNumber(run) <= runNumber(held) })
	if len(later) == 0 || later[len(later)-1] != own {
		last := runNumber(held)
		for _, run := range later {
			last = max(last, runNumber(run))
		}
		own = fmt.Sprintf("%d-%.10s", last+1, rand.Text())
		later = append(later, own)
	}
	later = later[max(0, len(later)-mostRuns+1):]
	if held == "" {
		return own, later
	}
	return own, append(knownRuns{held}, later...)
}
