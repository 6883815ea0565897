package server

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

func TestAPackedResourceIsServedWhole(t *testing.T) {
	ctx, resource := t.Context(), schema.GroupVersionResource{Group: "packed.example", Version: "v1", Resource: "widgets"}
	config := newConfig(t, Hub)
	config.Packed = []schema.GroupResource{resource.GroupResource()}
	p := startPlane(t, config)
	p.define(t, resource.Group, "{strategy: None}")
	const widget = `{apiVersion: packed.example/v1, kind: Widget, size: 9007199254740993,
		metadata: {name: %s, namespace: default, labels: {colour: red}, annotations: {note: "<é>"}}}`
	first := p.create(t, widget, "first")

	// After a restart the cache is filled by a listing, and then by changes.
	require.NoError(t, p.Close())
	p = startPlane(t, config)
	widgets := p.dynamic.Resource(resource).Namespace("default")
	red, err := widgets.Watch(ctx, metav1.ListOptions{LabelSelector: "colour=red"})
	require.NoError(t, err)
	defer red.Stop()
	expect := func(change watch.EventType, object *unstructured.Unstructured) {
		t.Helper()
		assert.Equal(t, watch.Event{Type: change, Object: object}, <-red.ResultChan())
	}
	expect(watch.Added, first.Unstructured)
	second := p.create(t, widget, "second")
	expect(watch.Added, second.Unstructured)

	cached, err := widgets.Get(ctx, "second", metav1.GetOptions{ResourceVersion: second.GetResourceVersion()})
	require.NoError(t, err)
	assert.Equal(t, second.Unstructured, cached)
	list, err := widgets.List(ctx, metav1.ListOptions{LabelSelector: "colour=red", ResourceVersion: second.GetResourceVersion()})
	require.NoError(t, err)
	assert.Equal(t, []unstructured.Unstructured{*first.Unstructured, *second.Unstructured}, list.Items)

	blue, err := widgets.Patch(ctx, "first", types.MergePatchType, []byte(`{"metadata": {"labels": {"colour": "blue"}}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	assert.Equal(t, first.Object["size"], blue.Object["size"], "the write started from the whole object")
	first.SetResourceVersion(blue.GetResourceVersion())
	expect(watch.Deleted, first.Unstructured)

	require.NoError(t, widgets.Delete(ctx, "second", metav1.DeleteOptions{}))
	list, err = widgets.List(ctx, metav1.ListOptions{})
	require.NoError(t, err)
	assert.Equal(t, []unstructured.Unstructured{*blue}, list.Items)
	deleted := (<-red.ResultChan()).Object.(*unstructured.Unstructured)
	assert.NotEqual(t, second.GetResourceVersion(), deleted.GetResourceVersion(), "a deletion has a version of its own")
	second.SetResourceVersion(deleted.GetResourceVersion())
	assert.Equal(t, second.Unstructured, deleted)
}
