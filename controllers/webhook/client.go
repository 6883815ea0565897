package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
)

// maxReplyBytes leaves room to select thousands of members.
const maxReplyBytes = 1 << 20

// hungAfter is how many objects must have timed out in a row for a webhook to count as hung. One may be the object's fault.
const hungAfter = 3

type client struct {
	http                              *http.Client
	base                              *url.URL
	filterPath, scorePath, selectPath string

	mu sync.Mutex
	// timedOut names the objects whose calls have timed out since the last call that did not.
	timedOut sets.Set[string]
	// probing is held by the one call that a hung webhook gets at a time.
	probing sync.Mutex
}

type memberRequest struct {
	Unit    *schedule.Unit                 `json:"schedulingUnit"`
	Cluster *corev1alpha1.FederatedCluster `json:"cluster"`
}

type selectRequest struct {
	Unit   *schedule.Unit         `json:"schedulingUnit"`
	Scores []schedule.MemberScore `json:"clusterScores"`
}

type reply struct {
	Selected bool     `json:"selected"`
	Score    int64    `json:"score"`
	Names    []string `json:"selectedClusterNames"`
	Error    string   `json:"error"`
}

func (c *client) Filter(ctx context.Context, unit *schedule.Unit, member *corev1alpha1.FederatedCluster) (bool, error) {
	r, err := c.call(ctx, unit, "filterPath", c.filterPath, memberRequest{unit, member})
	return r.Selected, err
}

func (c *client) Score(ctx context.Context, unit *schedule.Unit, member *corev1alpha1.FederatedCluster) (int64, error) {
	r, err := c.call(ctx, unit, "scorePath", c.scorePath, memberRequest{unit, member})
	return r.Score, err
}

func (c *client) Select(ctx context.Context, unit *schedule.Unit, members []schedule.MemberScore) ([]string, error) {
	r, err := c.call(ctx, unit, "selectPath", c.selectPath, selectRequest{unit, members})
	return r.Names, err
}

func (c *client) call(ctx context.Context, unit *schedule.Unit, pathField, path string, payload any) (reply, error) {
	if path == "" {
		return reply{}, fmt.Errorf("its configuration has no %s", pathField)
	}
	address := c.base.JoinPath(path)
	r, err := c.postUnlessHung(ctx, unit, address, payload)
	if err != nil {
		return reply{}, fmt.Errorf("POST %s: %w", address.Redacted(), c.stableError(err))
	}
	return r, nil
}

// postUnlessHung fails at once while a hung webhook is being probed. Otherwise each of
// hundreds of objects would wait for its own timeout before its problem could be shown.
func (c *client) postUnlessHung(ctx context.Context, unit *schedule.Unit, address *url.URL, payload any) (reply, error) {
	c.mu.Lock()
	hung := len(c.timedOut) >= hungAfter
	c.mu.Unlock()
	if hung {
		if !c.probing.TryLock() {
			return reply{}, context.DeadlineExceeded
		}
		defer c.probing.Unlock()
	}
	r, err := c.post(ctx, address, payload)
	c.mu.Lock()
	defer c.mu.Unlock()
	if os.IsTimeout(err) {
		c.timedOut.Insert(unit.Kind + " " + unit.Namespace + "/" + unit.Name)
	} else {
		clear(c.timedOut)
	}
	return r, err
}

func (c *client) post(ctx context.Context, address *url.URL, payload any) (reply, error) {
	body, err := json.Marshal(payload)
	if err != nil {
		return reply{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address.String(), bytes.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json")
	request.Header.Set("User-Agent", "kubeadmiral-scheduler")
	response, err := c.http.Do(request)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return reply{}, fmt.Errorf("status %d instead of 200", response.StatusCode)
	}

	if body, err = io.ReadAll(io.LimitReader(response.Body, maxReplyBytes+1)); err != nil {
		return reply{}, err
	}
	if len(body) > maxReplyBytes {
		return reply{}, errors.New("the reply is larger than 1 MiB")
	}
	var r *reply
	if err := json.Unmarshal(body, &r); err != nil {
		return reply{}, fmt.Errorf("the reply is not the expected JSON: %w", err)
	}
	if r == nil {
		return reply{}, errors.New("the reply is null")
	}
	if r.Error != "" {
		return reply{}, fmt.Errorf("it answered %.300q", r.Error)
	}
	return *r, nil
}

// stableError strips an error of what differs between attempts, such as the local
// port. The text ends up in a condition, and each new text would cost a write.
func (c *client) stableError(err error) error {
	var (
		network net.Error
		socket  *net.OpError
		request *url.Error
	)
	switch {
	case errors.As(err, &network) && network.Timeout():
		return fmt.Errorf("no answer within %s", c.http.Timeout)
	case errors.As(err, &socket):
		if lookup := (*net.DNSError)(nil); errors.As(err, &lookup) {
			return fmt.Errorf("cannot resolve %s", lookup.Name)
		}
		return socket.Err
	case errors.As(err, &request):
		return request.Err
	}
	return err
}
