package rollup_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/status/rollup"
)

// The copies are all complete and the source is as it was, as during the last soak of a change to its configuration.
func TestAHeldSourceIsNotDoneUntilItsRolloutIs(t *testing.T) {
	for _, name := range []string{"Deployment", "StatefulSet", "ReplicaSet", "DaemonSet", "custom resource", "custom resource without generations"} {
		for _, generation := range []int64{1, 2} {
			t.Run(fmt.Sprint(name, " at generation ", generation), func(t *testing.T) {
				in := waitedOn[name].fleetIn(t, "done", "done")
				in.Source.SetGeneration(generation)
				read := func(hold *rollup.Hold) kstatus.Status {
					in.Hold = hold
					first := status[map[string]any](t, in)
					in.Now.Time = in.Now.AddDate(0, 0, 1)
					require.Equal(t, first, status[map[string]any](t, in), "a second pass would write")
					return kstatusOf(t, in.Source)
				}
				require.Equal(t, kstatus.CurrentStatus, read(nil))

				assert.Equal(t, kstatus.InProgressStatus, read(&rollup.Hold{Message: "It soaks."}))
				assert.Less(t, resource.CountAt(in.Source, "status.observedGeneration"), generation)
				assert.NotEqual(t, kstatus.CurrentStatus, read(&rollup.Hold{Failed: true, Message: "It failed."}))
				assert.Equal(t, kstatus.InProgressStatus, read(&rollup.Hold{Message: "It is tried again."}))
				assert.Equal(t, kstatus.CurrentStatus, read(nil))
			})
		}
	}
}

func TestAFailedRolloutShowsOnItsWorkloads(t *testing.T) {
	failure := &rollup.Hold{Failed: true, Message: "Revision 2 failed in m0."}
	for _, state := range []string{"done", "rolling", "paused", away} {
		in := waitedOn["Deployment"].fleetIn(t, state, "done")
		in.Hold = failure
		s := status[appsv1.DeploymentStatus](t, in)
		assert.Equal(t, kstatus.FailedStatus, kstatusOf(t, in.Source), state)
		assert.Equal(t, in.Source.GetGeneration(), s.ObservedGeneration, state)
		assert.Equal(t, "ProgressDeadlineExceeded "+failure.Message, s.Conditions[1].Reason+" "+s.Conditions[1].Message, state)
	}

	in := waitedOn["StatefulSet"].fleetIn(t, "done")
	in.Hold = failure
	conditions := status[appsv1.StatefulSetStatus](t, in).Conditions
	require.Len(t, conditions, 1)
	assert.Equal(t, failure.Message, conditions[0].Message)
}

func TestAFailureThatTheRolloutBearsDoesNotFailTheDeployment(t *testing.T) {
	in := waitedOn["Deployment"].fleetIn(t, "failed", "done")
	in.Source.SetGeneration(1)
	in.Hold = &rollup.Hold{Message: "It goes on."}
	status[appsv1.DeploymentStatus](t, in)
	assert.Equal(t, kstatus.InProgressStatus, kstatusOf(t, in.Source))
}
