package view

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	mcsv1beta1 "sigs.k8s.io/mcs-api/pkg/apis/v1beta1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member/proxy"
)

// This file reads what the hub does not store, from members themselves.

// memberPatience is how long one member may hold up a view.
const memberPatience = 5 * time.Second

// askMembers calls ask for each member at once, through the hub, and returns their errors.
func (h *Hub) askMembers(ctx context.Context, names []string, ask func(ctx context.Context, i int, c kubernetes.Interface) error) []error {
	ctx, cancel := context.WithTimeout(ctx, memberPatience)
	defer cancel()
	errs := make([]error, len(names))
	var asking sync.WaitGroup
	for i, name := range names {
		asking.Go(func() {
			config := rest.CopyConfig(h.config)
			config.Host = strings.TrimSuffix(config.Host, "/") + proxy.Path(name)
			var c kubernetes.Interface
			if c, errs[i] = kubernetes.NewForConfigAndClient(config, h.http); errs[i] == nil {
				errs[i] = ask(ctx, i, c)
			}
		})
	}
	asking.Wait()
	return errs
}

// export is a Service that members export to each other.
type export struct {
	types.NamespacedName
	providers, consumers sets.Set[string]
}

// readExports leaves out a member that the caller may not ask, or that has no
// such API; the member's own conditions tell of the second.
func (h *Hub) readExports(ctx context.Context, members []*corev1alpha1.FederatedCluster, namespace string) []export {
	var names []string
	for _, m := range members {
		if m.IsReady() {
			names = append(names, m.Name)
		}
	}
	imports := make([]mcsv1beta1.ServiceImportList, len(names))
	h.askMembers(ctx, names, func(ctx context.Context, i int, c kubernetes.Interface) error {
		body, err := c.Discovery().RESTClient().Get().AbsPath(path.Join("/apis", mcsv1beta1.GroupVersion.String())).
			NamespaceIfScoped(namespace, namespace != "").Resource("serviceimports").DoRaw(ctx)
		if err != nil {
			return err
		}
		return json.Unmarshal(body, &imports[i])
	})

	found := map[types.NamespacedName]export{}
	for i, list := range imports {
		for _, imported := range list.Items {
			name := types.NamespacedName{Namespace: imported.Namespace, Name: imported.Name}
			if _, ok := found[name]; !ok {
				found[name] = export{name, sets.New[string](), sets.New[string]()}
			}
			found[name].consumers.Insert(names[i])
			for _, cluster := range imported.Status.Clusters {
				found[name].providers.Insert(cluster.Cluster)
			}
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b export) int { return cmp.Compare(a.String(), b.String()) })
}

// podTroubles says, for each of the members, why the workload's pods are not ready.
func (h *Hub) podTroubles(ctx context.Context, o *object, members []string) []Problem {
	options := metav1.ListOptions{LabelSelector: labels.FormatLabels(o.podLabels), Limit: 500}
	switch {
	case o.Kind == "Pod":
		options = metav1.ListOptions{FieldSelector: "metadata.name=" + o.Name}
	case o.Kind == "Job":
		options.LabelSelector = "job-name=" + o.Name
	case len(o.podLabels) == 0:
		return nil
	}
	found := make([][]Problem, len(members))
	errs := h.askMembers(ctx, members, func(ctx context.Context, i int, c kubernetes.Interface) error {
		pods, err := c.CoreV1().Pods(o.Namespace).List(ctx, options)
		if err == nil {
			found[i] = troublesOf(o.Ref, members[i], pods.Items)
		}
		return err
	})
	for i, err := range errs {
		if err != nil {
			found[i] = []Problem{{Warning, o.Ref, members[i], "PodsUnreadable", fmt.Sprintf("Its pods cannot be read: %v", err)}}
		}
	}
	return slices.Concat(found...)
}

// troublesOf gives one problem for each reason, however many pods share it.
func troublesOf(ref Ref, member string, pods []corev1.Pod) []Problem {
	var problems []Problem
	counts := map[string]int{}
	for _, pod := range pods {
		if reason, message := podTrouble(&pod); reason != "" && pod.DeletionTimestamp == nil {
			if counts[reason]++; counts[reason] == 1 {
				problems = append(problems, Problem{Warning, ref, member, reason, fmt.Sprintf("Pod %s: %s", pod.Name, strings.TrimSuffix(reason+": "+message, ": "))})
			}
		}
	}
	for i, p := range problems {
		if others := counts[p.Reason] - 1; others > 0 {
			problems[i].Message += fmt.Sprintf(" (and %s)", Count(others, "other pod"))
		}
	}
	return problems
}

func podTrouble(pod *corev1.Pod) (reason, message string) {
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := container.State.Waiting; waiting != nil && waiting.Reason != "PodInitializing" {
			return waiting.Reason, waiting.Message
		}
		if ended := container.State.Terminated; ended != nil && ended.ExitCode != 0 {
			return cmp.Or(ended.Reason, "Error"), fmt.Sprintf("container %s exited with %d", container.Name, ended.ExitCode)
		}
	}
	for _, kind := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodReady} {
		for _, c := range pod.Status.Conditions {
			if c.Type == kind && c.Status == corev1.ConditionFalse && pod.Status.Phase != corev1.PodSucceeded {
				return cmp.Or(c.Reason, "NotReady"), c.Message
			}
		}
	}
	return pod.Status.Reason, pod.Status.Message
}
