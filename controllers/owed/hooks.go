package owed

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// origin is what a deployment tool has made a Job for. The zero value is for a Job of no tool.
type origin struct {
	neverOwed bool
	turn      fleetv1alpha1.Turn
	release   *fleetv1alpha1.Release
	// pendingVersion is the version of that release which Helm is working on, or 0.
	pendingVersion int64
}

// originOf takes the revision of the release that a Job belongs to, or nil if none is on the hub.
func originOf(job metav1.Object, r *releaseRecord) (o origin) {
	events := resource.HookEvents(job, resource.HelmHookAnnotation)
	if r != nil {
		o.release = &fleetv1alpha1.Release{Namespace: r.Namespace, Name: r.Name, Installed: r.Info.FirstDeployed}
		events = eventsUnderWay(events, r.Info.Status)
		if strings.HasPrefix(r.Info.Status, pendingPrefix) {
			o.pendingVersion = r.Version
		}
	} else if argo := resource.HookEvents(job, resource.ArgoHookAnnotation); len(argo) > 0 {
		events = argo // Argo CD renders a chart without a record, and puts its own annotation first.
	}
	if len(events) == 0 {
		return o
	}

	events = slices.DeleteFunc(events, func(event string) bool { return resource.IsDeleteEvent(event) || resource.IsTestEvent(event) })
	switch {
	case len(events) == 0:
		o.neverOwed = true
	case slices.ContainsFunc(events, func(event string) bool { return strings.HasPrefix(event, "pre") }):
		// A hook that runs both before and after is owed once, and the workloads may depend on it.
		o.turn = fleetv1alpha1.BeforeWorkloads
	case slices.ContainsFunc(events, func(event string) bool { return strings.HasPrefix(event, "post") }):
		o.turn = fleetv1alpha1.AfterWorkloads
	}
	return o
}

// eventsUnderWay returns those of a hook's events that a release in this status runs, or all if there is none such.
func eventsUnderWay(events []string, status string) []string {
	operation, pending := strings.CutPrefix(status, pendingPrefix)
	matching := slices.DeleteFunc(slices.Clone(events), func(event string) bool {
		switch {
		case pending:
			return !strings.HasSuffix(event, "-"+operation)
		case status == statusUninstalling || status == statusUninstalled:
			return !resource.IsDeleteEvent(event)
		}
		return status != statusDeployed || !resource.IsTestEvent(event)
	})
	if len(matching) == 0 {
		return events
	}
	return matching
}
