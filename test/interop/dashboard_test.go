package interop

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrastructurev1alpha1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

const dashboardMarkup = `<img id=planted src=x onerror=document.title=1>`

const dashboardObjects = `
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata: {name: main}
spec: {schedulingMode: Divide, placement: [{cluster: member-1}, {cluster: member-2}], failover: {after: 1s}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  labels: {kubeadmiral.io/propagation-policy-name: main}
  annotations: {kubernetes.io/description: "%[1]s"}
spec:
  replicas: 4
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: core.kubeadmiral.io/v1alpha1
kind: OverridePolicy
metadata: {name: refused}
spec: {overrideRules: [{overriders: {jsonpatch: [{operator: add, path: /spec/template/spec/hostname, value: "%[1]s"}]}}]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: broken
  labels: {kubeadmiral.io/propagation-policy-name: main, kubeadmiral.io/override-policy-name: refused}
spec:
  selector: {matchLabels: {app: broken}}
  template: {metadata: {labels: {app: broken}}, spec: {containers: [{name: app, image: app}]}}
`

// dashboardBrowser starts a Chromium that talks to nobody by itself.
func dashboardBrowser(t *testing.T) context.Context {
	program, err := exec.LookPath("chromium")
	require.NoError(t, err)
	options := []chromedp.ExecAllocatorOption{chromedp.ExecPath(program), chromedp.StartTimeout(stock.Patience), chromedp.WindowSize(1280, 900)}
	for _, flag := range []string{"headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-component-update", "disable-sync"} {
		options = append(options, chromedp.Flag(flag, true))
	}
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, stop := context.WithTimeout(context.Background(), 3*stock.Patience)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewContext(ctx)
	t.Cleanup(stop)
	return ctx
}

func TestDashboardInChromium(t *testing.T) {
	f := fleet.Start(t, embed.Options{Sandboxes: 2, UnreadyAfter: 5 * time.Second})
	f.Apply(t, "default", fmt.Sprintf(dashboardObjects, dashboardMarkup))
	dashboard := stock.Command{Program: fleet.Binary(t), Args: []string{"dashboard", "--kubeconfig", f.Hub.Kubeconfig()}}.Background(t)
	require.NoError(t, dashboard.AwaitOutput(t.Context(), "Ctrl-C"))

	browser := dashboardBrowser(t)
	do := func(steps ...chromedp.Action[chromedp.Void]) { require.NoError(t, chromedp.Do(browser, steps...)) }
	value := func(t require.TestingT, expression string) string {
		text, err := chromedp.Run(browser, chromedp.Evaluate[string]("String("+expression+")"))
		require.NoError(t, err)
		return text
	}
	shows := func(selector, pattern string) {
		t.Helper()
		fleet.Eventually(t, func(c *assert.CollectT) {
			assert.Regexp(c, pattern, value(c, fmt.Sprintf("[...document.querySelectorAll(%q)].map((e) => e.textContent).join(' ')", selector)))
		})
	}
	const webCells = `#workloads tr[data-key$="name=web"] td`
	do(chromedp.Navigate(regexp.MustCompile(`http://\S+`).FindString(dashboard.Stdout())))
	shows(webCells, "^4/4 2/2 2/2$")
	assert.NotContains(t, value(t, "location.href"), "token")
	value(t, "window.neverReloaded = true")

	// A member's error, and an annotation, reached by keyboard alone.
	shows("#problems", regexp.QuoteMeta(dashboardMarkup))
	// A synthetic key types its character even though the page has cancelled it.
	do(chromedp.KeyEvent("/"), chromedp.KeyEvent(kb.Backspace), chromedp.KeyEvent("we"))
	shows("#workloads .open", "^web$")
	do(chromedp.KeyEvent(kb.ArrowDown), chromedp.KeyEvent(kb.Enter))
	shows("dialog[open]", "4 of 4 replicas are ready.*"+regexp.QuoteMeta(dashboardMarkup))
	assert.Equal(t, "null", value(t, "document.getElementById('planted')"))

	sandbox := &infrastructurev1alpha1.KinkCluster{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "member-2"}}
	require.NoError(t, f.Client.Patch(t.Context(), sandbox, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"stopped": true}}`))))
	shows(`#members [data-key="member-2"]`, "Not ready.*Stale for")
	shows(webCells, "^4/4 4/4 (2/2stale)?$")
	shows("dialog[open]", "member-2 is not ready")
	do(chromedp.KeyEvent(kb.Escape))
	shows(":focus", "^web$")
	assert.Equal(t, "true", value(t, "window.neverReloaded"))

	const background = "getComputedStyle(document.body).backgroundColor"
	before := value(t, background)
	do(chromedp.Click(chromedp.CSS("#theme")), chromedp.EmulateViewport(360, 740))
	assert.NotEqual(t, before, value(t, background))
	assert.Equal(t, "false", value(t, "document.documentElement.scrollWidth > innerWidth"), "the page fits a phone")

	require.NoError(t, f.Hub.Close())
	shows("#notice", "The hub cannot be reached")
	f.Restart(t)
	shows("#link", "Live")
	require.NoError(t, dashboard.Stop())
	shows("#notice", "no longer live")
}
