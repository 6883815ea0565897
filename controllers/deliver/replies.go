package deliver

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/deliver/dropped"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/redact"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	droppedNamed   = 5
	warningsQuoted = 5

	unknownField = "unknown field "
	// aboutToken comes with every reply to a hub whose token is from a generated Secret, and says nothing of the copy.
	aboutToken = "Use tokens from the TokenRequest API"
)

// reply is a member's answer to a write that it has accepted.
type reply struct {
	sent, stored *unstructured.Unstructured
	warnings     member.Warnings
}

// afterCreate adds the notices that the reply to a create calls for.
func (s *session) afterCreate(t task, o outcome, r reply) outcome {
	return o.withNotice(health.ReasonFieldDropped, droppedText(t, s.droppedFields(t, r))).withNotice(health.ReasonMemberWarning, r.warningText())
}

// afterUpdate is afterCreate for an update, which leaves out what the member has dropped before.
func (s *session) afterUpdate(t task, o outcome, r reply) outcome {
	return s.withDropped(t, o, r).withNotice(health.ReasonMemberWarning, r.warningText())
}

// withUnreported looks at a copy that needs no write. One without a record of what was sent may be from a hub that did not report dropped fields.
func (s *session) withUnreported(t task, o outcome, live *unstructured.Unstructured) outcome {
	if live.GetAnnotations()[corev1alpha1.SentFieldsAnnotation] != "" || hasNotice(s.lastNotices(t), health.ReasonFieldDropped) {
		return o
	}
	return s.withDropped(t, o, reply{stored: live})
}

// withDropped compares a copy with all that the hub would write over it. A Pod's spec is fixed when it is created, so that write decides.
func (s *session) withDropped(t task, o outcome, r reply) outcome {
	if t.ref.GroupKind == resource.PodKind {
		return o
	}
	whole, err := t.Copy(r.stored)
	if err != nil {
		return o
	}
	return o.withNotice(health.ReasonFieldDropped, droppedText(t, s.droppedFields(t, reply{whole, r.stored, r.warnings})))
}

func (s *session) droppedFields(t task, r reply) []string {
	write := dropped.Write{Sent: r.sent, Stored: r.stored, CRD: func() *unstructured.Unstructured {
		return s.Catalog.Source(resource.CRDRef(t.Type))
	}}
	for _, text := range r.warnings {
		if path, err := strconv.Unquote(strings.TrimPrefix(text, unknownField)); err == nil {
			write.Unknown = append(write.Unknown, path)
		}
	}
	return write.Fields()
}

func droppedText(t task, fields []string) string {
	if len(fields) == 0 {
		return ""
	}
	cure := "Upgrade its Kubernetes or turn on the feature"
	if resource.MayHaveCRD(t.ref.GroupKind) {
		cure = "Upgrade its CRD " + t.Type.GVR().GroupResource().String()
	}
	if t.ref.GroupKind == resource.PodKind || t.ref.GroupKind == resource.JobKind {
		cure += " and create the " + t.ref.Kind + " again"
	}
	text := fmt.Sprintf("The member drops %s, so the copy goes without. %s, or take out what it drops with an override.", message.List(fields, ", ", droppedNamed), cure)
	byPolicy := func(o corev1alpha1.OverrideWithController) bool {
		return o.Controller == corev1alpha1.OverridePolicyController
	}
	if slices.ContainsFunc(t.Federated.GetSpec().Overrides, byPolicy) {
		text += " If an override sets it, check the spelling there first."
	}
	return text
}

// isFalseAlarm reports whether a warning is about nothing that the user could or should change.
func (r reply) isFalseAlarm(text string) bool {
	switch text {
	case `unrecognized format "int32"`, `unrecognized format "int64"`, `unrecognized format "float"`, `unrecognized format "double"`:
		// Kubernetes 1.34.0 says this of nearly every CRD.
		return true
	case "spec.SessionAffinity is ignored for headless services":
		// The first releases of Kubernetes 1.34 say this of the default too.
		return resource.StringAt(r.stored.Object, "spec", "sessionAffinity") == string(corev1.ServiceAffinityNone)
	case "tls: failed to find any PEM data in certificate input":
		// A TLS Secret must have its keys before a controller can fill them. The dry run of a create repeats this after it has.
		certificate := resource.StringAt(r.stored.Object, "data", corev1.TLSCertKey)
		return certificate == "" || decide.HoldsCertificate(certificate)
	}
	return strings.HasPrefix(text, aboutToken)
}

// warningText leaves out the warnings of unknown fields. Those that the user set are among the dropped ones.
func (r reply) warningText() string {
	var sentences []string
	for _, text := range r.warnings {
		if !strings.HasPrefix(text, unknownField) && !r.isFalseAlarm(text) {
			sentences = append(sentences, strings.TrimSuffix(redact.Text(text, r.sent, r.stored), ".")+".")
		}
	}
	if len(sentences) == 0 {
		return ""
	}
	// A member's admission plugins answer in no fixed order.
	slices.Sort(sentences)
	return "The member warns: " + message.Sentences(slices.Compact(sentences), warningsQuoted)
}
