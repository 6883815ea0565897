package admission

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/admission"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	statePoll = 10 * time.Millisecond
	// orphanPolicyWait is as long as the API server gives an admission webhook.
	orphanPolicyWait = 10 * time.Second
)

// awaitOrphanPolicy holds a source's deletion until its federated object records which copies are to stay, since
// nothing else will be left to tell. If that takes too long, it refuses a deletion that would take too much.
func (p *Plugin) awaitOrphanPolicy(ctx context.Context, a admission.Attributes) error {
	source, ok := a.GetOldObject().(metav1.Object)
	if !ok || a.IsDryRun() || a.GetKind().Group == corev1alpha1.GroupName {
		return nil
	}
	ref := resource.Ref{GroupKind: a.GetKind().GroupKind(), Namespace: source.GetNamespace(), Name: source.GetName()}
	var wanted, recorded string
	err := wait.PollUntilContextTimeout(ctx, statePoll, orphanPolicyWait, true, func(context.Context) (bool, error) {
		wanted, recorded = p.orphanPolicies(ref, source)
		return wanted == recorded, nil
	})
	if err == nil || wanted == "" || recorded == corev1alpha1.OrphanAll {
		return nil
	}
	return apierrors.NewServiceUnavailable(fmt.Sprintf(
		"%s is not deleted, because the hub has yet to record that its copies are to be left running. Try again; \"flotilla explain %s\" says what holds it up", ref, ref.Argument()))
}

// orphanPolicies returns what a source asks for, and what would happen if it went now. They are equal if no copy is at stake.
func (p *Plugin) orphanPolicies(ref resource.Ref, source metav1.Object) (wanted, recorded string) {
	state := p.state.Load()
	if state == nil {
		return decide.OrphanPolicy(ref.GroupKind, source, nil), ""
	}
	stored := state.federatedOf(ref, source)
	if stored == nil || !resource.Generated(stored) || len(resource.Involved(stored.GetSpec())) == 0 || state.Type(ref.GroupKind) == nil {
		return "", ""
	}
	return decide.OrphanPolicy(ref.GroupKind, source, stored), decide.RecordedOrphanPolicy(stored)
}
