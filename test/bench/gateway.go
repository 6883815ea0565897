package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/flotilla-sh/flotilla/test/stock"
)

func init() { register("gateway", gateway) }

// Everything runs in a network namespace, since the gateway dials no loopback address.
const (
	gatewayPodIP = "10.244.0.2"
	gatewayURL   = "http://127.0.0.1:8080"
	nginxURL     = "http://127.0.0.1:8081"
	manyRoutes   = 1000
)

const nginxConfig = `
daemon off; worker_processes 2; pid nginx.pid; events {}
http {
  access_log off; keepalive_requests 100000000;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  upstream pod { server ` + gatewayPodIP + `:80; keepalive 128; keepalive_requests 100000000; }
  server {
    listen 127.0.0.1:8081;
    location / { proxy_pass http://pod; proxy_http_version 1.1; proxy_set_header Connection ""; }
  }
}`

const gatewayService = `
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata: {name: all}
spec: {schedulingMode: Duplicate}
---
apiVersion: v1
kind: Service
metadata: {name: web, labels: {kubeadmiral.io/propagation-policy-name: all}}
spec: {ports: [{port: 80}]}`

const gatewaySlice = `
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{port: 80}]
endpoints: [{addresses: [` + gatewayPodIP + `]}]`

// gateway alternates between nginx, the gateway with one route, and the gateway with many.
func gateway(ctx context.Context, l *lab) error {
	const rounds = 5
	network, hub, err := gatewayLab(ctx, l)
	if err != nil {
		return err
	}
	var rates, tails [3][]float64
	for range rounds {
		for i, routes := range []int{0, 1, manyRoutes} {
			url := nginxURL
			if routes > 0 {
				url, err = gatewayURL, setRoutes(ctx, network, hub, routes)
			}
			if err != nil {
				return err
			}
			rate, tail, err := wrk(ctx, network, url+"/route-1/item")
			if err != nil {
				return err
			}
			rates[i], tails[i] = append(rates[i], rate), append(tails[i], tail)
		}
	}
	l.report(figure{"Gateway rate", "requests/s", median(rates[1]), "nginx", median(rates[0]), atLeast(0.4)})
	l.report(figure{"Gateway p99", "ms", median(tails[1]), "nginx", median(tails[0]), goal{}})
	l.report(figure{"Gateway rate, 1,000 routes", "requests/s", median(rates[2]), "one route", median(rates[1]), atLeast(0.9)})
	return nil
}

func gatewayLab(ctx context.Context, l *lab) (*stock.Namespace, *stock.Hub, error) {
	network, err := stock.NewNamespace(ctx)
	if err != nil {
		return nil, nil, err
	}
	l.onClose(func() { _ = network.Close() })
	if err := network.IP(ctx, "addr", "add", gatewayPodIP+"/32", "dev", "lo"); err != nil {
		return nil, nil, err
	}
	listener, err := network.Listen(gatewayPodIP + ":80")
	if err != nil {
		return nil, nil, err
	}
	pod := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello\n") })}
	go func() { _ = pod.Serve(listener) }()
	l.onClose(func() { _ = pod.Close() })

	config := filepath.Join(l.dir, "nginx.conf")
	if err := os.WriteFile(config, []byte(nginxConfig), 0o600); err != nil {
		return nil, nil, err
	}
	nginx, err := stock.Command{Program: "nginx", Args: []string{"-p", l.dir, "-c", config, "-e", "stderr"}, Namespace: network}.Start(l.dir)
	if err != nil {
		return nil, nil, err
	}
	l.onClose(func() { _ = nginx.Stop() }) // a kill would leave its workers behind
	hub, err := stock.StartHub(ctx, l.dir, stock.HubOptions{Binary: l.binary, Namespace: network, Args: []string{"--gateway", strings.TrimPrefix(gatewayURL, "http://")}})
	if err != nil {
		return nil, nil, err
	}
	l.onClose(hub.Kill)
	dir, err := os.MkdirTemp(l.dir, "member-")
	if err != nil {
		return nil, nil, err
	}
	cluster, err := stock.StartCluster(ctx, dir, stock.ClusterOptions{Namespace: network})
	if err != nil {
		return nil, nil, err
	}
	l.onClose(cluster.Close)
	for _, command := range []stock.Command{
		hub.Join("member-1", cluster), hub.Kubectl("apply", "-f", "-").Input(gatewayService), cluster.Kubectl("apply", "-f", "-").Input(gatewaySlice),
	} {
		if _, err := command.Run(ctx); err != nil {
			return nil, nil, err
		}
	}
	return network, hub, nil
}

// setRoutes returns once the gateway serves just /route-1 to /route-N. They share a host, which is the hard case.
func setRoutes(ctx context.Context, network *stock.Namespace, hub *stock.Hub, routes int) error {
	manifest := "apiVersion: networking.karmada.io/v1alpha1\nkind: MultiClusterIngress\nmetadata: {name: web}\nspec:\n  rules:\n  - http:\n      paths:\n"
	for i := routes; i > 0; i-- {
		manifest += fmt.Sprintf("      - {path: /route-%d, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}\n", i)
	}
	if _, err := hub.Kubectl("apply", "--server-side", "-f", "-").Input(manifest).Run(ctx); err != nil {
		return err
	}
	client := &http.Client{Transport: &http.Transport{DialContext: network.DialContext, DisableKeepAlives: true}}
	answers := func(route, code int) bool {
		response, err := client.Get(fmt.Sprintf("%s/route-%d", gatewayURL, route))
		return err == nil && response.Body.Close() == nil && response.StatusCode == code
	}
	return poll(ctx, func(context.Context) (bool, error) {
		return answers(routes, http.StatusOK) && answers(routes+1, http.StatusNotFound), nil
	})
}

var wrkFigures = regexp.MustCompile(`(?s)\n +99% +(\S+).*Requests/sec: +(\S+)`)

// wrk returns requests per second and the 99th percentile in milliseconds. A run in which any request failed has no figure.
func wrk(ctx context.Context, network *stock.Namespace, url string) (rate, tail float64, err error) {
	result, err := stock.Command{Program: "wrk", Args: []string{"-t1", "-c64", "-d3s", "--latency", "--timeout", "10s", url}, Namespace: network}.Run(ctx)
	if err != nil {
		return 0, 0, err
	}
	found := wrkFigures.FindStringSubmatch(result.Stdout)
	if found == nil || strings.Contains(result.Stdout, "Non-2xx") || strings.Contains(result.Stdout, "Socket errors") {
		return 0, 0, fmt.Errorf("wrk did not get clean answers:\n%s", result.Stdout)
	}
	latency, err := time.ParseDuration(found[1])
	if err != nil {
		return 0, 0, err
	}
	rate, err = strconv.ParseFloat(found[2], 64)
	return rate, ms(latency), err
}
