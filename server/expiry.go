package server

import (
	"fmt"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/warning"

	"github.com/flotilla-sh/flotilla/server/pki"
)

// How long before expiry the plane warns. It can renew neither a certificate in
// someone's copy of a kubeconfig, nor an authority that an operator supplied.
const (
	clientExpiryWarning    = 30 * 24 * time.Hour
	authorityExpiryWarning = 90 * 24 * time.Hour
)

// withExpiryWarning warns those who hold a client certificate, where kubectl
// shows it, of the end of that certificate or of the authority.
func withExpiryWarning(next http.Handler, authority *pki.Authority) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
			if end := r.TLS.PeerCertificates[0].NotAfter; time.Until(end) < clientExpiryWarning {
				warning.AddWarning(r.Context(), "", fmt.Sprintf(
					"your client certificate expires on %s: get a new kubeconfig with \"flotilla kubeconfig\"", end.Format(time.DateOnly)))
			}
			if err := checkAuthorityExpiry(authority, time.Now()); err != nil {
				warning.AddWarning(r.Context(), "", err.Error())
			}
		}
		next.ServeHTTP(w, r)
	})
}

func checkAuthorityExpiry(authority *pki.Authority, now time.Time) error {
	if end := authority.Expires(); end.Sub(now) < authorityExpiryWarning {
		return fmt.Errorf("the certificate authority is valid only until %s: put a renewed pki/ca.crt in the data directory, or delete that file for one that never expires, then restart and hand out new kubeconfigs", end.Format(time.DateOnly))
	}
	return nil
}

// logAuthorityExpiry logs, once a day, that the authority is about to expire.
func (p *Plane) logAuthorityExpiry() {
	wait.Until(func() {
		if err := checkAuthorityExpiry(p.config.Authority, time.Now()); err != nil {
			p.config.Log.Error(err, "A certificate that cannot be renewed is running out")
		}
	}, 24*time.Hour, p.life.Done())
}
