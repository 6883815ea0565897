package rollup_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/pkg/apis/batch"
	batchconversion "k8s.io/kubernetes/pkg/apis/batch/v1"
	jobregistry "k8s.io/kubernetes/pkg/registry/batch/job"
	"pgregory.net/rapid"

	"github.com/flotilla-sh/flotilla/test/seed"
)

func TestTheAPIServerAcceptsEveryStepOfAJobsStatus(t *testing.T) {
	stored := func(t *rapid.T, suspend bool, s batchv1.JobStatus) *batch.Job {
		job := &batch.Job{}
		versioned := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "a", ResourceVersion: "1"}, Spec: batchv1.JobSpec{Suspend: &suspend}, Status: s}
		require.NoError(t, batchconversion.Convert_v1_Job_To_batch_Job(versioned, job, nil))
		return job
	}
	copies := []string{
		"", "status: {}", "spec: {suspend: true}, status: {active: 1, startTime: TIME}",
		"status: {active: 2, ready: 1, terminating: 1, startTime: TIME}",
		`status: {active: 1, succeeded: 1, startTime: TIME, conditions: [{type: Suspended, status: "False"}]}`,
		`spec: {suspend: true}, status: {conditions: [{type: Suspended, status: "True"}]}`,
		`spec: {suspend: true}, status: {startTime: TIME, conditions: [{type: Suspended, status: "True"}]}`,
		`status: {succeeded: 1, startTime: TIME, completionTime: TIME, conditions: [{type: Complete, status: "True"}]}`,
		`status: {failed: 3, startTime: TIME, conditions: [{type: Failed, status: "True"}]}`,
	}
	seed.Check(t, func(t *rapid.T) {
		var last batchv1.JobStatus
		var fields any
		for range 8 {
			suspend, bodies := rapid.Bool().Draw(t, "suspend"), rapid.SliceOfN(rapid.SampledFrom(copies), 0, 2).Draw(t, "copies")
			for i, body := range bodies {
				// Members' clocks differ.
				at := time.Unix(rapid.Int64Range(9e8, 11e8).Draw(t, "time"), 0).UTC().Format(time.RFC3339)
				bodies[i] = strings.ReplaceAll(body, "TIME", strconv.Quote(at))
			}
			in := input(t, waitedOn["Job"].kind, fmt.Sprintf("spec: {suspend: %t}", suspend), bodies...)
			in.Source.Object["status"] = fields
			next := status[batchv1.JobStatus](t, in)
			require.Empty(t, jobregistry.StatusStrategy.ValidateUpdate(t.Context(), stored(t, suspend, next), stored(t, suspend, last)))
			last, fields = next, in.Source.Object["status"]
		}
	})
}

func TestAJobIsSuspendedOnceEveryCopyThatStillRunsIs(t *testing.T) {
	job := waitedOn["Job"]
	assert.Empty(t, status[batchv1.JobStatus](t, job.fleetIn(t, "suspended", "running")).Conditions)
	assert.Empty(t, status[batchv1.JobStatus](t, job.fleetIn(t, "suspended", away)).Conditions)

	in := job.fleetIn(t, "suspended", "done")
	assert.Equal(t, "JobSuspended", status[batchv1.JobStatus](t, in).Conditions[0].Reason)
	in.Reports = job.fleetIn(t, "running", "done").Reports
	assert.Equal(t, "JobResumed", status[batchv1.JobStatus](t, in).Conditions[0].Reason)
}

func TestAJobShowsItsMembersReasonAndIndexes(t *testing.T) {
	const spec = "spec: {completionMode: Indexed, completions: 3}"
	failed := func(succeeded int, indexes string) string {
		return fmt.Sprintf(`%s, status: {succeeded: %d, completedIndexes: %q, conditions: [{type: Failed, status: "True", reason: DeadlineExceeded, message: Too slow.}]}`, spec, succeeded, indexes)
	}
	s := status[batchv1.JobStatus](t, input(t, waitedOn["Job"].kind, spec, failed(2, "0,1"), failed(1, "0")))
	assert.Equal(t, []string{"0", "DeadlineExceeded", "Failed in m0, m1. Too slow."}, []string{s.CompletedIndexes, s.Conditions[1].Reason, s.Conditions[1].Message})
}

func TestAJobClaimsNothingOfTheMembersThatItDoesNotWaitFor(t *testing.T) {
	for state, want := range map[string]string{
		"done":      "Completed in m0. It did not wait for m1.",
		"suspended": "It is suspended in every member that is not behind. It did not wait for m1.",
	} {
		in := waitedOn["Job"].fleetIn(t, state, away)
		in.Reports, in.Skipped = in.Reports[:1], in.Reports[1:]
		assert.Equal(t, want, status[batchv1.JobStatus](t, in).Conditions[0].Message)
	}
}
