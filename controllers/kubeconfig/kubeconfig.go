// Package kubeconfig keeps the two kubeconfigs in a hub's data directory up to
// date: the administrator's, and the one with which members join.
//
// Credentials outlast a restart, and a file that is current is not written. The
// administrator's is shared with its user, whose entries and current context are kept.
package kubeconfig

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/member/enroll"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/server/pki"
	"github.com/flotilla-sh/flotilla/storage"
	"github.com/flotilla-sh/flotilla/storage/durable"
)

// The administrator's kubeconfig and its user, and the kubeconfig with which members join.
const (
	AdminFile = "admin.kubeconfig"
	AdminUser = "flotilla-admin"
	JoinFile  = "join.kubeconfig"
)

// Config describes the hub that the files lead to.
type Config struct {
	Dir       *storage.Dir
	Authority *pki.Authority
	// Address is the hub's URL for members, and LocalAddress for this machine.
	Address, LocalAddress string
	Kube                  kubernetes.Interface
	// Members returns the names of the members, each of which gets a context.
	Members func() []string
}

// Files are the kubeconfigs of one hub.
type Files struct {
	// Admin is the administrator's certificate and key.
	Admin pki.KeyPair

	config Config
	admin  adminFile
	token  enroll.Token
	queue  *queue.Queue[struct{}]
}

// Load reuses the credentials that the files hold, if they are still valid. A
// missing or damaged file counts as empty. The Files last as long as life.
func Load(ctx, life context.Context, config Config) (f *Files, err error) {
	f = &Files{config: config, queue: queue.New(life, queue.Options[struct{}]{Name: "kubeconfig"})}
	f.admin = adminFile{path: config.Dir.Path(AdminFile), current: member.HubContext}
	if old, err := clientcmd.LoadFromFile(config.Dir.Path(AdminFile)); err == nil && old.AuthInfos[AdminUser] != nil {
		f.Admin = pki.KeyPair{CertPEM: old.AuthInfos[AdminUser].ClientCertificateData, KeyPEM: old.AuthInfos[AdminUser].ClientKeyData}
	}
	// The file lies beside the authority's key, so an end date would protect nothing.
	if f.Admin, err = config.Authority.EnsureAdmin(f.Admin, AdminUser, pki.Forever, time.Now()); err != nil {
		return nil, err
	}
	if old, err := clientcmd.LoadFromFile(config.Dir.Path(JoinFile)); err == nil {
		for _, user := range old.AuthInfos {
			token, valid, err := enroll.LookUpToken(ctx, config.Kube, enroll.TokenID(user.Token))
			if err != nil {
				return nil, err
			}
			if valid && token.Value == user.Token {
				f.token = token
			}
		}
	}
	return f, nil
}

// MembersChanged has the files written again. It does not block.
func (f *Files) MembersChanged() { f.queue.Add(queue.Normal, struct{}{}) }

// Start writes the files whenever the members change or the join token expires, until ctx ends.
func (f *Files) Start(ctx context.Context) error {
	f.MembersChanged()
	f.queue.Run(ctx, 1, func(ctx context.Context, _ struct{}, _ queue.Priority) (time.Duration, error) {
		wrote, err := f.write(ctx)
		if wrote {
			// kubectl reads the file before it takes the lock, so it may undo what was just written.
			return time.Second, err
		}
		return time.Minute, err
	})
	return nil
}

// Write brings both files up to date. It must not be called after Start.
func (f *Files) Write(ctx context.Context) error {
	_, err := f.write(ctx)
	return err
}

func (f *Files) write(ctx context.Context) (wroteAdmin bool, err error) {
	ours := entries{address: f.config.LocalAddress, ca: f.config.Authority.CertPEM(), admin: f.Admin, members: f.config.Members()}
	if wroteAdmin, err = f.admin.update(ctx, ours); err != nil {
		return false, fmt.Errorf("write %s: %w", AdminFile, err)
	}
	if err := f.renewToken(ctx); err != nil {
		return wroteAdmin, err
	}
	return wroteAdmin, f.writeFile(JoinFile, f.token.Kubeconfig(f.config.Address, f.config.Authority.CertPEM()))
}

func (f *Files) renewToken(ctx context.Context) (err error) {
	if left := time.Until(f.token.Expires); left > 2*enroll.DefaultTokenLife {
		// A clock that ran ahead made the token, and it would last for years.
		if err := f.config.Kube.CoreV1().Secrets(metav1.NamespaceSystem).Delete(ctx, f.token.Secret(), metav1.DeleteOptions{}); client.IgnoreNotFound(err) != nil {
			return err
		}
	} else if left > 0 {
		return nil
	}
	f.token, err = enroll.NewToken(ctx, f.config.Kube, enroll.DefaultTokenLife, nil)
	return err
}

func (f *Files) writeFile(name string, config *clientcmdapi.Config) error {
	text, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}
	path := f.config.Dir.Path(name)
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, text) {
		return nil
	}
	if err := durable.WriteFile(path, text); err != nil {
		return fmt.Errorf("write %s: %w", name, err)
	}
	return nil
}
