package resource

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ArgoHookAnnotation is on the objects that Argo CD makes around a sync or a deletion.
const ArgoHookAnnotation = "argocd.argoproj.io/hook"

// IsHook reports whether an object is a hook of Helm or Argo CD.
func IsHook(object metav1.Object) bool {
	return object.GetAnnotations()[HelmHookAnnotation] != "" || object.GetAnnotations()[ArgoHookAnnotation] != ""
}

// IsDeleteHook reports whether a tool makes an object only to uninstall something.
func IsDeleteHook(object metav1.Object) bool { return hookOnlyOf(object, IsDeleteEvent) }

// IsDeleteOrTestHook reports whether a hook has no part in installing or changing a release.
func IsDeleteOrTestHook(object metav1.Object) bool {
	return hookOnlyOf(object, func(event string) bool { return IsDeleteEvent(event) || IsTestEvent(event) })
}

func hookOnlyOf(object metav1.Object, matches func(event string) bool) bool {
	events := append(HookEvents(object, HelmHookAnnotation), HookEvents(object, ArgoHookAnnotation)...)
	return len(events) > 0 && !slices.ContainsFunc(events, func(event string) bool { return !matches(event) })
}

// HookEvents reads the list in a hook annotation as Helm does, without regard to case and spaces.
func HookEvents(object metav1.Object, annotation string) []string {
	return strings.Fields(strings.ToLower(strings.ReplaceAll(object.GetAnnotations()[annotation], ",", " ")))
}

// IsDeleteEvent reports whether one of HookEvents is part of an uninstallation.
func IsDeleteEvent(event string) bool { return strings.HasSuffix(event, "delete") }

// IsTestEvent also accepts "test-success", the event's older name.
func IsTestEvent(event string) bool { return strings.HasPrefix(event, "test") }
