package decide_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func TestAClaimThatCannotShrinkSaysSo(t *testing.T) {
	const claim = `{apiVersion: v1, kind: PersistentVolumeClaim, spec: {resources: {requests: {storage: %s}}}%s}`
	for name, tt := range map[string]struct{ sent, request, capacity, retain, want, told string }{
		"below its capacity":           {sent: "1Gi", request: "2Gi", capacity: "2Gi", want: "2Gi", told: "The claim stays at 2Gi, not 1Gi,"},
		"to its capacity":              {sent: "1Gi", request: "2Gi", capacity: "1Gi", want: "2Gi", told: "The claim stays at 2Gi, not 1Gi,"},
		"above its capacity":           {sent: "2Gi", request: "3Gi", capacity: "1Gi", want: "2Gi"},
		"on a larger volume":           {sent: "1Gi", request: "1Gi", capacity: "5Gi", want: "1Gi"},
		"with a size left to a member": {sent: "1Gi", request: "2Gi", capacity: "2Gi", retain: "spec.resources", want: "2Gi"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, fmt.Sprintf(claim, tt.sent, ""))
			s.retain = tt.retain
			live := object(t, fmt.Sprintf(claim, tt.request, ", status: {phase: Bound, capacity: {storage: "+tt.capacity+"}}"))
			wanted, err := s.delivery().Copy(live)
			require.NoError(t, err)
			assert.Equal(t, tt.want, resource.StringAt(wanted.Object, "spec", "resources", "requests", "storage"))
			if told := s.delivery().SizeKept(wanted); tt.told == "" {
				assert.Empty(t, told)
			} else {
				assert.Contains(t, told, tt.told)
			}
		})
	}
}
