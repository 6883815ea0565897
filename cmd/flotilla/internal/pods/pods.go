// Package pods finds the pods in the members that belong to an object on the hub, and reads their logs.
package pods

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"

	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/hubclient"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const listTimeout = 10 * time.Second

// Members are the clients of the members to look in, by name.
type Members map[string]kubernetes.Interface

// Connect reaches the named members through the hub.
func Connect(hub *hubclient.Client, names []string) (members Members, err error) {
	members = Members{}
	for _, name := range names {
		if members[name], err = kubernetes.NewForConfig(hub.MemberConfig(name)); err != nil {
			return nil, err
		}
	}
	return members, nil
}

// Query selects pods. Without an Owner it selects all that match the Labels.
type Query struct {
	// Namespace is empty for all.
	Namespace string
	Labels    string
	Owner     *unstructured.Unstructured
	// Limit is the most pods to read from one member; zero is all.
	Limit int64
}

// Pod is one pod in one member.
type Pod struct {
	Member     string      `json:"member"`
	Namespace  string      `json:"namespace"`
	Name       string      `json:"name"`
	Status     string      `json:"status"`
	Ready      int         `json:"ready"`
	Containers []string    `json:"containers"`
	Restarts   int32       `json:"restarts"`
	Node       string      `json:"node,omitempty"`
	Created    metav1.Time `json:"created"`
	Object     *corev1.Pod `json:"-"`
}

// Listing is what the members answered.
type Listing struct {
	Pods []Pod `json:"pods"`
	// Errors says, by member, why its pods are missing.
	Errors map[string]string `json:"silent,omitempty"`
}

// List asks every member at once, so that a slow one costs only its own timeout.
func List(ctx context.Context, members Members, query Query) (Listing, error) {
	options, err := query.options()
	if err != nil {
		return Listing{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()

	listing := Listing{Pods: []Pod{}, Errors: map[string]string{}}
	var mu sync.Mutex
	var requests sync.WaitGroup
	for name, member := range members {
		requests.Go(func() {
			found, err := query.list(ctx, member, options)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				listing.Errors[name] = err.Error()
			}
			for i := range found {
				listing.Pods = append(listing.Pods, summarize(name, &found[i]))
			}
		})
	}
	requests.Wait()
	slices.SortFunc(listing.Pods, func(a, b Pod) int {
		return cmp.Or(cmp.Compare(a.Member, b.Member), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return listing, nil
}

func (q Query) options() (metav1.ListOptions, error) {
	options := metav1.ListOptions{Limit: q.Limit}
	selectors := []string{q.Labels}
	if q.Owner != nil {
		switch name := q.Owner.GetName(); q.Owner.GetKind() {
		case "Pod":
			options.FieldSelector = "metadata.name=" + name
		case "Job":
			// Each member gives a Job a selector of its own.
			selectors = append(selectors, "job-name="+name)
		case "CronJob":
			selectors = append(selectors, "job-name")
		default:
			selector, selects := resource.PodSelector(q.Owner, "spec.selector")
			if !selects {
				return options, fmt.Errorf("%s %s selects no pods", q.Owner.GetKind(), name)
			}
			selectors = append(selectors, selector.String())
		}
	}
	options.LabelSelector = strings.Join(slices.DeleteFunc(selectors, func(s string) bool { return s == "" }), ",")
	return options, nil
}

func (q Query) list(ctx context.Context, member kubernetes.Interface, options metav1.ListOptions) ([]corev1.Pod, error) {
	list, err := member.CoreV1().Pods(q.Namespace).List(ctx, options)
	if err != nil {
		return nil, err
	}
	if q.Owner == nil || q.Owner.GetKind() != "CronJob" {
		return list.Items, nil
	}
	jobs, err := member.BatchV1().Jobs(q.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		return !slices.ContainsFunc(jobs.Items, func(job batchv1.Job) bool {
			owner := metav1.GetControllerOf(&job)
			return owner != nil && owner.Name == q.Owner.GetName() && metav1.IsControlledBy(&pod, &job)
		})
	}), nil
}

func summarize(member string, pod *corev1.Pod) Pod {
	summary := Pod{
		Member: member, Namespace: pod.Namespace, Name: pod.Name, Node: pod.Spec.NodeName, Created: pod.CreationTimestamp, Object: pod,
		Status: cmp.Or(pod.Status.Reason, string(pod.Status.Phase)),
	}
	for _, container := range pod.Spec.Containers {
		summary.Containers = append(summary.Containers, container.Name)
	}
	for _, container := range pod.Status.ContainerStatuses {
		summary.Restarts += container.RestartCount
		if container.Ready {
			summary.Ready++
		}
		if waiting := container.State.Waiting; waiting != nil && waiting.Reason != "" {
			summary.Status = waiting.Reason
		}
	}
	if pod.DeletionTimestamp != nil {
		summary.Status = "Terminating"
	}
	return summary
}
