package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
)

const requests = 120

// allPodsAnswer waits until every pod of want answers at the gateway, and no request fails.
func (d *demo) allPodsAnswer(want shares) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		report, pods, err := d.callMany(ctx)
		for _, name := range members {
			if err == nil && len(pods[name]) != int(want[name]) {
				err = fmt.Errorf("%d pods of %s answer, and %d should", len(pods[name]), name, want[name])
			}
		}
		return report, err
	}
}

// noRequestFails calls at once, without waiting for the hub to notice the outage.
func (d *demo) noRequestFails(ctx context.Context) (string, error) {
	report, _, err := d.callMany(ctx)
	if err != nil {
		return "", fmt.Errorf("%w: a request failed during the outage: %w", errBrokenPromise, err)
	}
	return report, nil
}

// callMany sends many requests to the gateway. It returns a report, and the pods that answered, by member.
func (d *demo) callMany(ctx context.Context) (string, map[string]sets.Set[string], error) {
	got, err := d.callGateway(ctx, requests)
	if err != nil {
		return "", nil, err
	}
	pods := map[string]sets.Set[string]{}
	var text strings.Builder
	fmt.Fprintf(&text, "%d requests to %s, all answered:\n", requests, got.url)
	for _, name := range members {
		pods[name] = sets.New(got.pods[name]...)
		fmt.Fprintf(&text, "%s   %3d from %d pods\n", name, len(got.pods[name]), len(pods[name]))
	}
	return text.String(), pods, nil
}

// answers has the pod that answered each request to a URL, by member.
type answers struct {
	url  string
	pods map[string][]string
}

// callGateway stops at the first request that fails.
func (d *demo) callGateway(ctx context.Context, times int) (answers, error) {
	url, err := d.gatewayURL(ctx)
	if err != nil {
		return answers{}, err
	}
	// The default transport would use a proxy from the environment.
	caller := &http.Client{Transport: &http.Transport{}}
	defer caller.CloseIdleConnections()

	got := answers{url: url, pods: map[string][]string{}}
	for range times {
		cluster, pod, err := call(ctx, caller, url)
		if err != nil {
			return answers{}, err
		}
		got.pods[cluster] = append(got.pods[cluster], pod)
	}
	return got, nil
}

func (d *demo) gatewayURL(ctx context.Context) (string, error) {
	var ingress networkingv1alpha1.MultiClusterIngress
	if err := d.client.Get(ctx, web, &ingress); err != nil {
		return "", err
	}
	addresses := ingress.Status.LoadBalancer.Ingress
	if len(addresses) == 0 || len(addresses[0].Ports) == 0 {
		return "", errors.New("the MultiClusterIngress has no address")
	}
	return "http://" + net.JoinHostPort(addresses[0].IP, strconv.Itoa(int(addresses[0].Ports[0].Port))), nil
}

func call(ctx context.Context, caller *http.Client, url string) (cluster, pod string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", "", err
	}
	response, err := caller.Do(request)
	if err != nil {
		return "", "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", "", fmt.Errorf("the gateway answers %s", response.Status)
	}
	var answer struct{ Cluster, Pod string }
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer.Cluster, answer.Pod, err
}
