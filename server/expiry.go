package server

import (
	"fmt"
	"net/http"
	"time"

	"k8s.io/apiserver/pkg/warning"

	"github.com/flotilla-sh/flotilla/server/pki"
)

// The plane cannot renew a certificate in someone's copy of a kubeconfig, nor
// an authority that an operator supplied. These say how early it warns.
const (
	clientNotice    = 30 * 24 * time.Hour
	authorityNotice = 90 * 24 * time.Hour
)

// withExpiryWarning warns those who hold a client certificate, where kubectl
// shows it, of the end of that certificate or of the authority.
func withExpiryWarning(next http.Handler, authority *pki.Authority) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
			if end := r.TLS.PeerCertificates[0].NotAfter; time.Until(end) < clientNotice {
				warning.AddWarning(r.Context(), "", fmt.Sprintf(
					"your client certificate expires on %s: get a new kubeconfig with \"flotilla kubeconfig\"", end.Format(time.DateOnly)))
			}
			if err := authorityEnding(authority, time.Now()); err != nil {
				warning.AddWarning(r.Context(), "", err.Error())
			}
		}
		next.ServeHTTP(w, r)
	})
}

func authorityEnding(authority *pki.Authority, now time.Time) error {
	if end := authority.Expires(); end.Sub(now) < authorityNotice {
		return fmt.Errorf("the certificate authority is valid only until %s: put a renewed pki/ca.crt in the data directory, or delete that file for one that never expires, then restart and hand out new kubeconfigs", end.Format(time.DateOnly))
	}
	return nil
}

// watchAuthority logs the same warning once a day.
func (p *Plane) watchAuthority() {
	for {
		if err := authorityEnding(p.config.Authority, time.Now()); err != nil {
			p.config.Log.Error(err, "A certificate that cannot be renewed is running out")
		}
		select {
		case <-p.life.Done():
			return
		case <-time.After(24 * time.Hour):
		}
	}
}
