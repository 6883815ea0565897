package deliver

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
)

// A member's error can quote a whole object.
const longestMessage = 1024

// outcome is a Result and what the queue should do next. With no Status, there is nothing to tell yet.
type outcome struct {
	Result
	after time.Duration
	err   error
	// blocker, if set, is what a removal waits for.
	blocker *blocker
	// noticed has a message, or none, for each reason of a notice that the attempt has looked for.
	noticed map[string]string
	// yields says that a removal leaves its copy for a new object to be written over, or to another removal.
	yields bool
}

// conclusive reports whether there is a result to publish. A conflict only means that the
// cache was behind, and the end of the session, whose context is given, is no fault of the copy's.
func (o outcome) conclusive(ctx context.Context) bool {
	return o.Gone || (o.Status != "" && ctx.Err() == nil && !apierrors.IsConflict(o.err))
}

func delivered(t task, hash string, live metav1.Object) outcome {
	return outcome{Result: Result{Status: corev1alpha1.ClusterPropagationOK, Written: Written{
		Hash: hash, Version: version(t.ref.GroupKind, live), CopyGeneration: live.GetGeneration(), metadataDigest: catalog.MetadataDigest(live),
	}}}
}

// priorityClassKind is the one kind whose generation stays at 1.
var priorityClassKind = schema.GroupKind{Group: "scheduling.k8s.io", Kind: "PriorityClass"}

// version changes with a copy's content, and for kinds without a generation with its status too.
func version(kind schema.GroupKind, live metav1.Object) string {
	if generation := live.GetGeneration(); generation != 0 && kind != priorityClassKind {
		return "gen:" + strconv.FormatInt(generation, 10)
	}
	return "rv:" + live.GetResourceVersion()
}

// resultOf is not retried: only a change brings another attempt.
func resultOf(status corev1alpha1.PropagationStatusType, message string) outcome {
	return outcome{Result: Result{Status: status, Message: fmt.Sprintf("%.*s", longestMessage, message)}}
}

// waiting is tried again after a delay.
func waiting(status corev1alpha1.PropagationStatusType, message string, after time.Duration) outcome {
	return outcome{Result: resultOf(status, message).Result, after: after}
}

// failed is retried with backoff.
func failed(status, timedOut corev1alpha1.PropagationStatusType, err error) outcome {
	if errors.Is(err, context.DeadlineExceeded) || apierrors.IsTimeout(err) {
		status = timedOut
	}
	result := resultOf(status, err.Error()).Result
	result.Refused = apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsForbidden(err) || apierrors.IsRequestEntityTooLargeError(err)
	return outcome{Result: result, err: err}
}
