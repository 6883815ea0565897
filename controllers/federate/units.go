package federate

import (
	"context"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func (w *world) noteSwitch(setting resource.Ref, seen catalog.Switch) {
	if _, noted := w.switches[setting]; !noted {
		w.switches[setting] = seen
	}
}

// switchLags reports whether a result would send out an edit or a new object, although the user may have
// put it in a unit or changed its members just before. The change that it missed has the source decided again.
func (w *world) switchLags(ctx context.Context, result decide.Result) (bool, error) {
	if w.source == nil || result.Object == nil || result.Deleted || w.ref.GroupKind == resource.NamespaceKind {
		return false, nil
	}
	next := result.Object.GetSpec()
	placed := w.stored != nil && len(w.stored.GetSpec().Placements) > 0
	if len(next.Placements) == 0 || placed && (next.Rollout != nil || sameContent(w.stored.GetSpec(), next)) {
		return false, nil
	}
	for setting, seen := range w.switches {
		if setting.Name == "" || (setting.GroupKind == resource.NamespaceKind && !w.AnyRollout()) {
			continue
		}
		if lag, err := w.c.Catalog.SwitchLags(ctx, setting, seen, w.source); lag || err != nil {
			return lag, err
		}
	}
	return false, nil
}

// AnyRollout notes nothing: a policy that gets a rollout queues the objects that it binds, and they their followers.
func (w *world) AnyRollout() bool { return w.c.Catalog.AnyRollout() }

func (w *world) Joined(stored corev1alpha1.GenericFederatedObject) bool {
	unit, _ := resource.UnitOf(stored)
	return revision.Joined(w, w.read(catalog.Revision, unit).Revisions(unit), stored)
}

func (w *world) HeldBy(member string, stored corev1alpha1.GenericFederatedObject) (corev1alpha1.GenericFederatedObject, int64) {
	unit, _ := resource.UnitOf(stored)
	w.read(catalog.Rollout, unit)
	switch view := w.read(catalog.Revision, unit).For(member, resource.SourceRef(stored)); {
	case view.Held:
		return nil, view.Revision
	case view.Outdated:
		return view.Federated, view.Revision
	default:
		return stored, view.Revision
	}
}
