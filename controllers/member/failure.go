package member

import (
	"errors"
	"net/url"
	"regexp"
	"strings"
	"unicode"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/access"
)

// ReasonIdentityChanged means that another cluster now answers at the member's address.
const ReasonIdentityChanged = "ClusterIdentityChanged"

// A failure is why a member cannot be used, in words that stay the same for as long as the cause does.
type failure struct{ reason, message string }

// volatile matches what differs between two attempts that fail alike: our end of a socket, and the time.
var volatile = regexp.MustCompile(`\S+:\d+->|current time \S+ is `)

// maxMessageBytes keeps a member from filling the hub's storage with its errors.
const maxMessageBytes = 600

func newFailure(reason string, err error) *failure {
	if access.IsOtherCluster(err) {
		reason = ReasonIdentityChanged
	} else if errors.As(err, new(*access.Refusal)) {
		reason = corev1alpha1.ClusterUnjoinableReason
	}
	message := err.Error()
	if request := (*url.Error)(nil); errors.As(err, &request) {
		// The URL holds resource versions and random timeouts.
		message = strings.Replace(message, request.Error(), request.Err.Error(), 1)
	}
	message = volatile.ReplaceAllString(message, "")
	// The text may come from the member, and is shown on terminals.
	message = strings.Join(strings.FieldsFunc(message, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
	if len(message) > maxMessageBytes {
		message = message[:maxMessageBytes] + "..."
	}
	return &failure{reason: reason, message: strings.ToValidUTF8(message, "")}
}

// refused reports whether the member answered that it is not ours, which no waiting will change.
func (f *failure) refused() bool {
	return f.reason == corev1alpha1.ClusterUnjoinableReason || f.reason == ReasonIdentityChanged
}
