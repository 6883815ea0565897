package member

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestWhenARunIsDue(t *testing.T) {
	for name, tt := range map[string]struct {
		result  recordResult
		written bool
		age     time.Duration
		due     bool
	}{
		"the first write of a process needs one":               {result: notAttempted, due: true},
		"a burst shares one":                                   {result: recorded, written: true, age: time.Second},
		"a later edit is told apart from a copied directory's": {result: recorded, written: true, age: time.Minute, due: true},
		"retries of a refused copy share one":                  {result: recorded, age: time.Minute},
		"but not for ever":                                     {result: recorded, age: time.Hour, due: true},
		"a member that denies it is seldom asked":              {result: recordDenied, written: true, age: time.Minute},
		"one that failed is asked again soon":                  {result: recordFailed, age: time.Minute, due: true},
	} {
		t.Run(name, func(t *testing.T) {
			now := time.Now()
			f := &fence{attempted: now.Add(-tt.age), result: tt.result}
			f.written.Store(tt.written)
			assert.Equal(t, tt.due, f.due(now))
		})
	}
}
