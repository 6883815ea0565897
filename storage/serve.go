package storage

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	kine "github.com/k3s-io/kine/pkg/server"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.etcd.io/etcd/server/v3/proxy/grpcproxy/adapter"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/server/egressselector"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/flotilla-sh/flotilla/storage/watch"
)

const (
	// emulatedVersion is new enough for the API server to ask for watch
	// progress, which streaming lists and consistent reads from its cache need.
	emulatedVersion = "3.6.11"
	// maxObjectBytes leaves room for the largest request that the API server
	// takes, 3 MiB, beside its managed fields.
	maxObjectBytes = 8 << 20
)

// serve puts etcd's protocol in front of backend, inside this process.
func (s *Store) serve(backend kine.Backend, feed *watch.Feed) error {
	bridge := kine.New(backend, "http", 0, emulatedVersion)
	kv := &keyValues{KVServer: bridge, feed: feed}
	s.progressOnRead = true

	listener := bufconn.Listen(32 << 10)
	server := grpc.NewServer(
		grpc.MaxRecvMsgSize(2*maxObjectBytes),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
		grpc.WaitForHandlers(true),
	)
	pb.RegisterKVServer(server, kv)
	pb.RegisterWatchServer(server, feed)
	pb.RegisterLeaseServer(server, bridge)
	pb.RegisterMaintenanceServer(server, bridge)
	served := make(chan struct{})
	go func() {
		defer close(served)
		_ = server.Serve(listener) // It fails only by being stopped.
	}()
	s.onClose(func() error {
		feed.Close()
		server.Stop()
		<-served
		return nil
	})

	// The name is never resolved. It is unique because the API server keeps
	// process-wide state for each endpoint.
	endpoint := fmt.Sprintf("http://%s.storage.invalid:2379", strings.ToLower(rand.Text()))
	s.transport = storagebackend.TransportConfig{
		ServerList: []string{endpoint},
		EgressLookup: func(egressselector.NetworkContext) (utilnet.DialFunc, error) {
			return func(ctx context.Context, _, _ string) (net.Conn, error) { return listener.DialContext(ctx) }, nil
		},
	}

	client, err := kubernetes.New(clientv3.Config{
		Endpoints:   []string{endpoint},
		Logger:      zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) })},
	})
	if err != nil {
		return fmt.Errorf("connect to storage: %w", err)
	}
	client.KV = clientv3.NewKVFromKVClient(adapter.KvServerToKvClient(kv), client.Client)
	client.Watcher = clientv3.NewWatchFromWatchClient(adapter.WatchServerToWatchClient(feed), client.Client)
	s.setClient(client)
	return nil
}

func (s *Store) setClient(client *kubernetes.Client) {
	s.client = client
	s.onClose(func() error {
		if err := client.Close(); !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	})
}

// keyValues is kine's key-value service with a size limit and a short cut.
type keyValues struct {
	pb.KVServer
	feed *watch.Feed
}

func (kv *keyValues) Range(ctx context.Context, request *pb.RangeRequest) (*pb.RangeResponse, error) {
	response, err := kv.KVServer.Range(ctx, request)
	// Before a consistent list the API server reads the resource's bare prefix,
	// for the revision, and waits until its cache has seen that. Left to ask
	// for progress, it would do so only ten times a second.
	if err == nil && len(request.RangeEnd) == 0 && len(response.Kvs) == 0 {
		kv.feed.Report(strings.TrimSuffix(string(request.Key), "/") + "/")
	}
	return response, err
}

// RangeStream declines, as the in-process client does. The API server then lists in pages.
func (*keyValues) RangeStream(*pb.RangeRequest, pb.KV_RangeStreamServer) error {
	return status.Error(codes.Unimplemented, "list in pages")
}

func (kv *keyValues) Txn(ctx context.Context, request *pb.TxnRequest) (*pb.TxnResponse, error) {
	for _, op := range request.Success {
		if size := len(op.GetRequestPut().GetValue()); size > maxObjectBytes {
			return nil, status.Errorf(codes.InvalidArgument, "the object takes %d bytes in storage, and the limit is %d MiB", size, maxObjectBytes>>20)
		}
	}
	return kv.KVServer.Txn(ctx, request)
}
