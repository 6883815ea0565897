package storage

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/flotilla-sh/flotilla/storage/postgres"
)

const (
	// objectsPrefix is the API server's part of a store. ownPrefix is for what
	// the hubs that share a datastore have to agree on.
	objectsPrefix = "/registry/"
	ownPrefix     = "/flotilla/"
	formatKey     = ownPrefix + "format"
	// restoringFormat stands in formatKey until a restore has copied everything.
	restoringFormat = "restoring"

	connectTimeout = 15 * time.Second
	historyAge     = 5 * time.Minute
)

func (s *Store) openDatastore(ctx context.Context, config Config) error {
	where, err := parseURL(config.URL)
	if err != nil {
		return err
	}
	s.name = where.name
	if where.postgres != "" {
		err = s.openPostgres(ctx, where.postgres)
	} else {
		err = s.openEtcd(ctx, where.etcd)
	}
	if err != nil {
		return withHint("Check that it is running, and the address, credentials and certificates in its URL.", "open datastore %s: %w", s.name, err)
	}

	var lag atomic.Int64
	s.background(func(ctx context.Context) { s.compactPeriodically(ctx, &lag) })
	return s.register(config.Metrics, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "flotilla_storage_compaction_lag_revisions",
		Help: "Revisions that are due for compaction and not yet compacted.",
	}, func() float64 { return float64(lag.Load()) }))
}

func (s *Store) openPostgres(ctx context.Context, url string) error {
	db, err := postgres.Open(ctx, url)
	if err != nil {
		return err
	}
	s.onClose(db.Close)
	return s.serve(db, db.Feed)
}

func (s *Store) openEtcd(ctx context.Context, etcd storagebackend.TransportConfig) error {
	// gRPC would wait up to two minutes between attempts, far longer than the lease lasts.
	retry := backoff.DefaultConfig
	retry.BaseDelay, retry.MaxDelay = 100*time.Millisecond, 500*time.Millisecond
	config := clientv3.Config{
		Endpoints:            etcd.ServerList,
		Logger:               zap.NewNop(),
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 5 * time.Second,
		// The client's own limit of 2 MiB would hold whatever etcd's --max-request-bytes says.
		MaxCallSendMsgSize: maxObjectBytes,
		DialOptions:        []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: 5 * time.Second})},
	}
	var err error
	if etcd.TrustedCAFile != "" {
		files := transport.TLSInfo{TrustedCAFile: etcd.TrustedCAFile, CertFile: etcd.CertFile, KeyFile: etcd.KeyFile}
		if config.TLS, err = files.ClientConfig(); err != nil {
			return err
		}
	}
	client, err := kubernetes.New(config)
	if err != nil {
		return err
	}
	s.transport = etcd
	s.setClient(client)

	// Called without the client's retries, the failure says why: refused, or a certificate.
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	status, err := pb.NewMaintenanceClient(client.ActiveConnection()).Status(ctx, &pb.StatusRequest{})
	if err != nil {
		return err
	}
	running, err := version.ParseSemantic(status.Version)
	if err != nil {
		return err
	}
	if running.LessThan(version.MustParseSemantic("3.5.13")) {
		return fmt.Errorf("it runs etcd %s, and streaming lists need 3.5.13 or later", status.Version)
	}
	return nil
}

// checkDatastore records the format on first use, and refuses a newer one.
func (s *Store) checkDatastore(ctx context.Context, used bool) error {
	reading, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	found, err := s.client.Get(reading, formatKey, kubernetes.GetOptions{})
	if err != nil {
		return fmt.Errorf("read datastore %s: %w", s.name, err)
	}
	if s.usedBefore = found.KV != nil; used && !s.usedBefore {
		return withHint(`Check its URL. If it has lost its data, run "flotilla restore FILE --datastore URL" with a new data directory.`,
			"datastore %s is empty, and should hold this hub's objects", s.name)
	}
	_, err = s.datastoreFormat(ctx)
	return err
}

// datastoreFormat fails for a format that this version cannot read.
func (s *Store) datastoreFormat(ctx context.Context) (int, error) {
	text, err := s.setOnce(ctx, "format", strconv.Itoa(Format))
	if err != nil {
		return 0, err
	}
	if text == restoringFormat {
		return 0, withHint(`Run "flotilla restore" again.`, "a restore into datastore %s has not finished", s.name)
	}
	format, err := strconv.Atoi(text)
	if err != nil {
		return 0, withHint("Choose another datastore.", "%s in datastore %s is not a format version", formatKey, s.name)
	}
	return format, checkNotNewer("datastore "+s.name, format)
}

// upgradeFormat is for the holder of the lease. Until then an older hub may be active, and must be
// able to restart. A newer one may have been active meanwhile, so the format is checked again.
func (s *Store) upgradeFormat(ctx context.Context) error {
	if format, err := s.datastoreFormat(ctx); err != nil || format == Format {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if _, err := s.client.Put(ctx, formatKey, strconv.Itoa(Format)); err != nil {
		return fmt.Errorf("record the format of datastore %s: %w", s.name, err)
	}
	return nil
}

// setOnce stores value under name unless some hub has stored one before, and returns the value that is stored.
func (s *Store) setOnce(ctx context.Context, name, value string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	response, err := s.client.OptimisticPut(ctx, ownPrefix+name, []byte(value), 0, kubernetes.PutOptions{GetOnFailure: true})
	if err != nil {
		return "", fmt.Errorf("record %s in the datastore: %w", name, err)
	}
	if response.Succeeded {
		return value, nil
	}
	return string(response.KV.GetValue()), nil
}

// compactPeriodically compacts, every historyAge, to the revision that was current one period earlier.
func (s *Store) compactPeriodically(ctx context.Context, lag *atomic.Int64) {
	var done, due int64
	ticker := time.NewTicker(historyAge)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		pass, cancel := context.WithTimeout(ctx, historyAge)
		now, err := s.client.Get(pass, formatKey, kubernetes.GetOptions{})
		if err == nil && due > done {
			lag.Store(due - done)
			// Another hub may have been there first.
			if _, err = s.client.Compact(pass, due); err == nil || errors.Is(err, rpctypes.ErrCompacted) {
				done, err = due, nil
			}
		}
		cancel()
		lag.Store(due - done)
		if err != nil && ctx.Err() == nil {
			s.log.Error(err, "Compaction failed, and will be tried again", "datastore", s.name)
		}
		due = max(due, now.Revision)
	}
}
