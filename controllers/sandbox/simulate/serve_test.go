package simulate

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
)

func TestPodsAnswerOnlyWhileTheyRun(t *testing.T) {
	k, err := NewKubelet(t.Context(), Config{Cluster: "oslo", Informers: informers.NewSharedInformerFactory(nil, 0)})
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	serving.Go(func() { k.servePods(ctx) })
	t.Cleanup(func() { stop(); serving.Wait() })

	k.setNodeState("n", nodeState{running: true})
	add := func(name string, l *life) {
		l.Namespace, l.Name = "shop", name
		require.NoError(t, k.podIndex.Add(l.pass(0).Pod))
		k.addresses.restore(l.Pod)
	}
	web, crashing, agent := newLife(always), newLife(always, "exit-code=1"), newLife(always)
	crashing.podIP = web.podIP.Next()
	agent.podIP, agent.Spec.HostNetwork = agent.hostIP, true
	agent.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 9100}}
	add("web", web)
	add("crashing", crashing)
	add("agent", agent)

	client := &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
		return k.DialPod(ctx, address)
	}}}
	post := func(url string) (string, error) {
		response, err := client.Post(url, "text/plain", strings.NewReader(strings.Repeat("x", 1<<20)))
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return string(body), err
	}

	body, err := post(`http://10.128.0.2:8080/a"b?c`)
	require.NoError(t, err)
	assert.JSONEq(t, `{"simulated":true,"cluster":"oslo","namespace":"shop","pod":"web","port":8080,"host":"10.128.0.2:8080","path":"/a\"b"}`, body)
	body, err = post("http://10.128.0.1:9100")
	require.NoError(t, err)
	assert.Contains(t, body, `"pod":"agent"`)

	for _, address := range []string{"10.128.0.3:80", "10.128.0.99:80"} {
		_, err = k.DialPod(ctx, address)
		assert.ErrorIs(t, err, syscall.ECONNREFUSED, address)
	}
	k.setNodeState("n", nodeState{running: false})
	_, err = post("http://10.128.0.2:8080")
	assert.Error(t, err, "an open connection dies with its node")
}
