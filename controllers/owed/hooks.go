package owed

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const argoHookAnnotation = "argocd.argoproj.io/hook"

// origin is what a deployment tool has made a Job for. The zero value is for a Job of no tool.
type origin struct {
	neverOwed bool
	turn      fleetv1alpha1.Turn
	release   *fleetv1alpha1.Release
}

func isHook(job metav1.Object) bool {
	return job.GetAnnotations()[resource.HelmHookAnnotation] != "" || job.GetAnnotations()[argoHookAnnotation] != ""
}

// IsDeleteHook reports whether a tool makes a Job only to uninstall something.
func IsDeleteHook(job metav1.Object) bool {
	events := append(hookEvents(job, resource.HelmHookAnnotation), hookEvents(job, argoHookAnnotation)...)
	return len(events) > 0 && !slices.ContainsFunc(events, func(event string) bool { return !isDelete(event) })
}

// originOf takes the revision of the release that a Job belongs to, or nil if none is on the hub.
func originOf(job metav1.Object, r *revision) (o origin) {
	events := hookEvents(job, resource.HelmHookAnnotation)
	if r != nil {
		o.release = &fleetv1alpha1.Release{Namespace: r.Namespace, Name: r.Name, Installed: r.Info.FirstDeployed}
		events = eventsUnderWay(events, r.Info.Status)
	} else if argo := hookEvents(job, argoHookAnnotation); len(argo) > 0 {
		events = argo // Argo CD renders a chart without a record, and puts its own annotation first.
	}
	if len(events) == 0 {
		return o
	}

	events = slices.DeleteFunc(events, func(event string) bool { return isDelete(event) || isTest(event) })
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

// hookEvents reads a list as Helm does, without regard to case and spaces.
func hookEvents(job metav1.Object, annotation string) []string {
	return strings.Fields(strings.ToLower(strings.ReplaceAll(job.GetAnnotations()[annotation], ",", " ")))
}

// eventsUnderWay returns those of a hook's events that a release in this status runs, or all if there is none such.
func eventsUnderWay(events []string, status string) []string {
	operation, pending := strings.CutPrefix(status, pendingPrefix)
	matching := slices.DeleteFunc(slices.Clone(events), func(event string) bool {
		switch {
		case pending:
			return !strings.HasSuffix(event, "-"+operation)
		case status == statusUninstalling || status == statusUninstalled:
			return !isDelete(event)
		}
		return status != statusDeployed || !isTest(event)
	})
	if len(matching) == 0 {
		return events
	}
	return matching
}

func isDelete(event string) bool { return strings.HasSuffix(event, "delete") }

// isTest also accepts "test-success", the event's older name.
func isTest(event string) bool { return strings.HasPrefix(event, "test") }
