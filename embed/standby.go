package embed

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"os"

	certutil "k8s.io/client-go/util/cert"

	"github.com/flotilla-sh/flotilla/storage"
)

// awaitTurn returns when this hub may be the active one. It comes before
// anything listens: a standby refuses connections, so clients try the next address.
func awaitTurn(ctx context.Context, p *parts) error {
	if p.options.Datastore == "" {
		return nil
	}
	if err := checkSharedKeys(ctx, p); err != nil {
		return err
	}
	// The name is only for messages.
	host, _ := os.Hostname()
	lease, err := p.store.Acquire(ctx, fmt.Sprintf("the hub on %s (pid %d)", host, os.Getpid()), func(holder string) {
		p.log.Info("Standing by until the active hub stops", "active", holder)
	})
	if err != nil {
		return err
	}
	p.onClose(lease.Close)
	go func() {
		select {
		case <-lease.Lost():
			p.fail(lease.Err())
		case <-p.life.Done():
		}
	}()
	return nil
}

// checkSharedKeys refuses now a standby that, on the day it took over, no
// kubeconfig or agent would trust.
func checkSharedKeys(ctx context.Context, p *parts) error {
	authorities, err := certutil.ParseCertsPEM(p.authority.CertPEM())
	if err != nil {
		return err
	}
	accounts, err := x509.MarshalPKIXPublicKey(p.authority.ServiceAccountKey().Public())
	if err != nil {
		return err
	}
	own := fmt.Sprintf("%x %x", sha256.Sum256(authorities[0].RawSubjectPublicKeyInfo), sha256.Sum256(accounts))
	agreed, err := p.store.Settle(ctx, "keys", own)
	if err != nil || agreed == own {
		return err
	}
	return fmt.Errorf("the datastore belongs to hubs with other keys\nReplace %s with a copy from one of them, or choose another datastore.", p.dir.Path(storage.Keys))
}
