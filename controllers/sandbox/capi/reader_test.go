package capi_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/flotilla-sh/flotilla/controllers/sandbox/capi"
)

const clusterCRD = `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "clusters.cluster.x-k8s.io"},
"spec": {"names": {"plural": "clusters"}, "versions": [{"name": "v1", "served": true}]}, "status": {"conditions": [{"type": "Established", "status": "True"}]}}`

// A real server cannot be made to send a CRD's deletion before that of its objects.
func TestTheDeletionOfACRDChangesTheNamespacesOfItsObjects(t *testing.T) {
	deleted := make(chan struct{})
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		watching, ofCRD := r.URL.Query().Has("watch"), strings.Contains(r.URL.RawQuery, "clusters.")
		switch {
		case watching && ofCRD:
			select {
			case <-deleted:
				fmt.Fprintf(w, `{"type": "DELETED", "object": %s}`, clusterCRD)
				w.(http.Flusher).Flush()
				<-r.Context().Done()
			case <-r.Context().Done():
			}
		case watching:
			<-r.Context().Done()
		case ofCRD:
			fmt.Fprintf(w, `{"items": [%s]}`, clusterCRD)
		case strings.HasSuffix(r.URL.Path, "/clusters"):
			fmt.Fprint(w, `{"apiVersion": "cluster.x-k8s.io/v1", "kind": "ClusterList", "items": [{"metadata": {"namespace": "lab", "name": "oslo", "resourceVersion": "1"}}]}`)
		default:
			fmt.Fprint(w, `{"items": []}`)
		}
	}))
	defer hub.Close()

	changes := make(chan string, 10)
	reader, err := capi.NewReader(&rest.Config{Host: hub.URL}, func(namespace string) { changes <- namespace })
	require.NoError(t, err)
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	running.Go(func() { reader.Run(ctx) })

	awaitChange := func() {
		t.Helper()
		select {
		case namespace := <-changes:
			require.Equal(t, "lab", namespace)
		case <-ctx.Done():
			t.Fatal("no change was reported")
		}
	}
	awaitChange()
	close(deleted)
	awaitChange()
}
