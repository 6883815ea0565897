package server

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
)

// A cache holds a custom resource as nested maps, at five times the size of its
// JSON. A packed one is the JSON, beside the few fields that the cache reads.
// Objects are packed as they enter a cache, and unpacked on each way out.
//
// The JSON is held as a json.Number: the one type that a deep copy accepts and no
// decoded object has, and one that would fail to encode if it ever got out.
const packedField = "packed"

func pack(object runtime.Object) runtime.Object {
	whole, ok := object.(*unstructured.Unstructured)
	if !ok {
		return object
	}
	data, err := json.Marshal(whole.Object)
	if err != nil {
		return object
	}
	metadata, _ := whole.Object["metadata"].(map[string]any)
	kept := map[string]any{}
	for _, field := range []string{"namespace", "name", "uid", "resourceVersion", "labels"} {
		if value, set := metadata[field]; set {
			kept[field] = value
		}
	}
	return &unstructured.Unstructured{Object: map[string]any{"metadata": kept, packedField: json.Number(data)}}
}

// unpack restores an object, or the items of a list, in place. The maps that it
// replaces, which may be the cache's own, are not changed.
func unpack(object runtime.Object) {
	switch object := object.(type) {
	case *unstructured.UnstructuredList:
		for i := range object.Items {
			unpack(&object.Items[i])
		}
	case *unstructured.Unstructured:
		data, packed := object.Object[packedField].(json.Number)
		if !packed {
			return
		}
		// The cache gives a deleted object the version of its deletion.
		version := object.GetResourceVersion()
		object.Object = nil
		_ = utiljson.Unmarshal([]byte(data), &object.Object) // We encoded it.
		object.SetResourceVersion(version)
	}
}

// packingStorage is storage as the cache of a packed resource reads it.
type packingStorage struct{ storage.Interface }

func (s packingStorage) GetList(ctx context.Context, key string, options storage.ListOptions, list runtime.Object) error {
	err := s.Interface.GetList(ctx, key, options, list)
	if list, ok := list.(*unstructured.UnstructuredList); ok {
		for i := range list.Items {
			list.Items[i] = *pack(&list.Items[i]).(*unstructured.Unstructured)
		}
	}
	return err
}

func (s packingStorage) Watch(ctx context.Context, key string, options storage.ListOptions) (watch.Interface, error) {
	stored, err := s.Interface.Watch(ctx, key, options)
	if err != nil {
		return nil, err
	}
	return mapEvents(stored, func(event watch.Event) watch.Event {
		if event.Type == watch.Bookmark {
			return event
		}
		if change, ok := event.Object.(timedChange); ok {
			event.Object = packedChange{change}
		} else {
			event.Object = pack(event.Object)
		}
		return event
	}), nil
}

type packedChange struct{ timedChange }

func (c packedChange) Unwrap() runtime.Object { return pack(c.timedChange.Unwrap()) }

// unpackingWriter is storage for writes that start from a cached object.
type unpackingWriter struct{ storage.Interface }

func (w unpackingWriter) GuaranteedUpdate(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool, conditions *storage.Preconditions, update storage.UpdateFunc, cached runtime.Object,
) error {
	unpack(cached)
	return w.Interface.GuaranteedUpdate(ctx, key, out, ignoreNotFound, conditions, update, cached)
}

func (w unpackingWriter) Delete(
	ctx context.Context, key string, out runtime.Object, conditions *storage.Preconditions, validate storage.ValidateObjectFunc, cached runtime.Object, options storage.DeleteOptions,
) error {
	unpack(cached)
	return w.Interface.Delete(ctx, key, out, conditions, validate, cached, options)
}

// unpackingReader is a packed resource as the API server reads it.
type unpackingReader struct{ storage.Interface }

func (r unpackingReader) Get(ctx context.Context, key string, options storage.GetOptions, out runtime.Object) error {
	defer unpack(out)
	return r.Interface.Get(ctx, key, options, out)
}

func (r unpackingReader) GetList(ctx context.Context, key string, options storage.ListOptions, list runtime.Object) error {
	defer unpack(list)
	return r.Interface.GetList(ctx, key, options, list)
}

func (r unpackingReader) Watch(ctx context.Context, key string, options storage.ListOptions) (watch.Interface, error) {
	cached, err := r.Interface.Watch(ctx, key, options)
	if err != nil {
		return nil, err
	}
	return mapEvents(cached, func(event watch.Event) watch.Event {
		if shared, ok := event.Object.(runtime.CacheableObject); ok {
			event.Object = shared.GetObject()
		}
		unpack(event.Object)
		return event
	}), nil
}
