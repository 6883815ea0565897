package tour

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"

	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
)

const requests = 120

// answering counts who answers at the gateway, until every pod of want does and no request fails.
func (t *tour) answering(want shares) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		url, err := t.gatewayURL(ctx)
		if err != nil {
			return "", err
		}
		// Its own transport, so that no proxy from the environment gets in between.
		caller := &http.Client{Transport: &http.Transport{}}
		defer caller.CloseIdleConnections()

		answers, pods := map[string]int{}, map[string]map[string]bool{}
		for range requests {
			cluster, pod, err := call(ctx, caller, url)
			if err != nil {
				return "", err
			}
			if answers[cluster]++; pods[cluster] == nil {
				pods[cluster] = map[string]bool{}
			}
			pods[cluster][pod] = true
		}

		var text strings.Builder
		fmt.Fprintf(&text, "%d requests to %s, all answered:\n", requests, url)
		for _, name := range members {
			fmt.Fprintf(&text, "%s   %3d from %d pods\n", name, answers[name], len(pods[name]))
			if len(pods[name]) != int(want[name]) {
				err = fmt.Errorf("%d pods of %s answer, and %d should", len(pods[name]), name, want[name])
			}
		}
		return text.String(), err
	}
}

func (t *tour) gatewayURL(ctx context.Context) (string, error) {
	var ingress networkingv1alpha1.MultiClusterIngress
	if err := t.client.Get(ctx, web, &ingress); err != nil {
		return "", err
	}
	doors := ingress.Status.LoadBalancer.Ingress
	if len(doors) == 0 || len(doors[0].Ports) == 0 {
		return "", errors.New("the MultiClusterIngress has no address")
	}
	return "http://" + net.JoinHostPort(doors[0].IP, strconv.Itoa(int(doors[0].Ports[0].Port))), nil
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
