package watch

import (
	"context"
	"fmt"
	"testing"
	"time"

	kine "github.com/k3s-io/kine/pkg/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/proxy/grpcproxy/adapter"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type historyFunc func(first, last int64) ([]*kine.Event, error)

func (h historyFunc) Changes(_ context.Context, _, _ string, first, last int64) ([]*kine.Event, error) {
	return h(first, last)
}

func change(key string, revision int64) kine.EventBatch {
	return kine.EventBatch{CurrentRev: revision, Events: []*kine.Event{{Create: true, KV: &kine.KeyValue{Key: key, ModRevision: revision}}}}
}

type client struct {
	*testing.T
	pb.Watch_WatchClient
}

func connect(t *testing.T, feed *Feed) client {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	t.Cleanup(feed.Close)
	stream, err := adapter.WatchServerToWatchClient(feed).Watch(ctx)
	require.NoError(t, err)
	return client{t, stream}
}

func (c client) watch(prefix string, from int64) {
	require.NoError(c, c.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{
		Key: []byte(prefix + "/"), RangeEnd: []byte(prefix + "0"), StartRevision: from, ProgressNotify: true,
	}}}))
	response, err := c.Recv()
	require.NoError(c, err)
	require.True(c, response.Created)
}

func (c client) askProgress() {
	require.NoError(c, c.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{}}))
}

func (c client) next() string {
	response, err := c.Recv()
	require.NoError(c, err)
	var revisions []int64
	for _, event := range response.Events {
		revisions = append(revisions, event.Kv.ModRevision)
	}
	return fmt.Sprintf("watch %d at %d: %v", response.WatchId, response.Header.Revision, revisions)
}

func TestWhatIsWrittenDuringCatchUpFollowsIt(t *testing.T) {
	var feed *Feed
	feed = NewFeed(historyFunc(func(first, last int64) ([]*kine.Event, error) {
		assert.Equal(t, [2]int64{3, 5}, [2]int64{first, last})
		feed.Publish(change("/a/1", 6))
		feed.Publish(change("/b/1", 7))
		feed.Report("/a/") // It would claim that 4 had been seen.
		return change("/a/1", 4).Events, nil
	}), 5)
	c := connect(t, feed)
	c.watch("/a", 3)
	assert.Equal(t, "watch 1 at 7: [4 6]", c.next())
}

func TestOnlyTheWatchesConcernedAreWoken(t *testing.T) {
	feed := NewFeed(nil, 5)
	feed.progress = time.NewTimer(time.Hour) // Keeps the periodic report out of it.
	c := connect(t, feed)
	c.watch("/a", 0)
	c.watch("/ab", 0)
	feed.Publish(change("/ab/1", 6))
	assert.Equal(t, "watch 2 at 6: [6]", c.next())
	feed.Report("/ab/")
	feed.Report("/a/")
	assert.Equal(t, "watch 1 at 6: []", c.next())
	c.askProgress()
	assert.Equal(t, "watch -1 at 6: []", c.next())
}

func TestProgressNeverTakesAWatchBackwards(t *testing.T) {
	feed := NewFeed(nil, 5)
	feed.progress = time.NewTimer(time.Hour)
	c := connect(t, feed)
	c.watch("/a", 8)
	c.watch("/b", 0)
	c.askProgress()
	assert.Equal(t, "watch 2 at 5: []", c.next())
	for revision := int64(6); revision <= 8; revision++ {
		feed.Publish(change("/a/1", revision))
	}
	assert.Equal(t, "watch 1 at 8: [8]", c.next())
}

func TestAClientThatStopsReadingIsCutOffWithoutAGap(t *testing.T) {
	feed := NewFeed(nil, 0)
	feed.progress = time.NewTimer(time.Hour)
	c := connect(t, feed)
	c.watch("/a", 0)
	for revision := range int64(3 * maxQueued) {
		feed.Publish(change("/a/1", revision+1))
	}
	for want := int64(1); ; want++ {
		response, err := c.Recv()
		if err != nil {
			assert.Equal(t, codes.Unavailable, status.Code(err), "the code on which clients resume")
			return
		}
		require.Equal(t, want, response.Events[0].Kv.ModRevision)
	}
}
