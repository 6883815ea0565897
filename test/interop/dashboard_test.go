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
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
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

// dashboardTab is one tab of a browser.
type dashboardTab struct {
	t   *testing.T
	ctx context.Context
}

func (tab dashboardTab) do(steps ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	require.NoError(tab.t, chromedp.Do(tab.ctx, steps...))
}

func (tab dashboardTab) value(t require.TestingT, expression string) string {
	text, err := chromedp.Run(tab.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	require.NoError(t, err)
	return text
}

// shows waits until the text of the elements that a selector finds matches a pattern.
func (tab dashboardTab) shows(selector, pattern string) {
	tab.t.Helper()
	fleet.Eventually(tab.t, func(c *assert.CollectT) {
		assert.Regexp(c, pattern, tab.value(c, fmt.Sprintf("[...document.querySelectorAll(%q)].map((e) => e.textContent).join(' ')", selector)))
	})
}

// holds waits until an expression is true of e, the first element that a selector finds, and of its box.
func (tab dashboardTab) holds(selector, expression string) {
	tab.t.Helper()
	fleet.Eventually(tab.t, func(c *assert.CollectT) {
		assert.Equal(c, "true", tab.value(c, fmt.Sprintf("((e, box = e.getBoundingClientRect()) => %s)(document.querySelector(%q))", expression, selector)), "%s: %s", selector, expression)
	})
}

// startDashboard returns the command's process, and the link that it prints.
func startDashboard(t *testing.T, f *fleet.Fleet, args ...string) (*stock.Process, string) {
	dashboard := stock.Command{Program: fleet.Binary(t), Args: []string{"dashboard", "--kubeconfig", f.Hub.Kubeconfig()}}.With(args...).Background(t)
	require.NoError(t, dashboard.AwaitOutput(t.Context(), "Ctrl-C"))
	return dashboard, regexp.MustCompile(`http://\S+`).FindString(dashboard.Stdout())
}

func TestDashboardInChromium(t *testing.T) {
	f := fleet.Start(t, embed.Options{Sandboxes: 2, UnreadyAfter: 5 * time.Second})
	f.Apply(t, "default", fmt.Sprintf(dashboardObjects, dashboardMarkup))
	dashboard, link := startDashboard(t, f)

	tab := dashboardTab{t, dashboardBrowser(t)}
	do, value, shows := tab.do, tab.value, tab.shows
	const webCells = `#workloads tr[data-key$="/web"] td`
	do(chromedp.Navigate(link))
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

	t.Log("a paused member is behind, and its copy says on which version")
	paused := &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Name: "member-1"}}
	require.NoError(t, f.Client.Patch(t.Context(), paused, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"pause": {}}}`))))
	shows(`#members [data-key="member-1"]`, "Paused.*Behind for")
	web := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"}}
	require.NoError(t, f.Client.Patch(t.Context(), web, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"minReadySeconds": 1}}`))))
	shows(webCells+`[data-member="member-1"][title*="has an earlier version (generation 1"]`, "^4/4behind$")

	const background = "getComputedStyle(document.body).backgroundColor"
	before := value(t, background)
	do(chromedp.Click(chromedp.CSS("#theme")), chromedp.EmulateViewport(360, 740))
	assert.NotEqual(t, before, value(t, background))
	assert.Equal(t, "false", value(t, "document.documentElement.scrollWidth > innerWidth"), "the page fits a phone")

	t.Log("the panel covers the page, so it too says that the hub is away")
	do(chromedp.Click(chromedp.CSS("#workloads .open")))
	shows("dialog[open]", "4 of 4 replicas are ready")
	require.NoError(t, f.Hub.Close())
	shows("#notice", "The hub cannot be reached")
	shows("dialog[open] .notice:not([hidden])", "The hub cannot be reached")
	shows("dialog[open] .outdated", "4 of 4 replicas are ready")
	do(chromedp.Reload())
	shows("dialog[open]", "default/web.*The hub cannot be reached")
	f.Restart(t)
	shows("#link", "Live")
	shows("dialog[open] .notice:not([hidden]), dialog .outdated", "^$")
	shows("dialog[open]", "of 4 replicas are ready")
	require.NoError(t, dashboard.Stop())
	shows("#notice", "no longer live")
	shows("dialog[open] .notice", "no longer live")
}

func TestDashboardAddressesAndLayoutInChromium(t *testing.T) {
	const long = "a-name-so-long-that-only-its-very-end-tells-it-from-the-other-1"
	workload := func(name, policy string) string {
		return fmt.Sprintf(`---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s, labels: {kubeadmiral.io/cluster-propagation-policy-name: %s}}, spec: {replicas: 0,
  selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: app, image: app}]}}}}
`, name, policy)
	}
	f := fleet.Start(t, embed.Options{Sandboxes: 3})
	f.Apply(t, "", `---
{apiVersion: core.kubeadmiral.io/v1alpha1, kind: ClusterPropagationPolicy, metadata: {name: all}, spec: {schedulingMode: Divide}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: workshop}}`)
	f.Apply(t, "shop", workload(long, "misspelt")+workload("web", "all"))
	f.Apply(t, "workshop", workload("web", "all"))
	for i := range 77 {
		f.Apply(t, "workshop", workload(fmt.Sprintf("app-%02d", i), "all"))
	}
	_, link := startDashboard(t, f)
	tab := dashboardTab{t, dashboardBrowser(t)}
	tab.do(chromedp.Navigate(link))
	tab.shows("#workloads .pager", "1–40 of 80")
	const uncut = "e.scrollWidth <= e.clientWidth && box.right <= innerWidth"
	const inView = "document.elementFromPoint(box.x + 2, box.y + box.height / 2) === e"

	t.Log("names use the width that there is")
	for _, list := range []string{"#problems", "#workloads"} {
		tab.shows(list+" .open", long)
		tab.holds(list+" .open", uncut+" && box.height < 30")
	}

	t.Log("a new page starts at its top")
	tab.value(t, "document.querySelector('#workloads .scroller').scrollTo(0, 1e6)")
	tab.holds("#workloads .scroller", "e.scrollTop > 0")
	tab.do(chromedp.Click(chromedp.CSS(`[aria-label="Next workloads"]`)))
	tab.shows("#workloads .pager", "41–80 of 80")
	tab.holds("#workloads .open", inView)

	t.Log("the filter takes namespace/name, and a phone shows the result above its keyboard")
	tab.do(chromedp.EmulateViewport(360, 400), chromedp.Click(chromedp.CSS("#name")), chromedp.KeyEvent("shop/"))
	tab.shows("#workloads .open", "^"+long+" web$")
	tab.holds("#workloads .open", uncut+" && box.width > innerWidth * 0.7")
	tab.do(chromedp.KeyEvent("we"))
	tab.shows("#workloads .subject", "^webshop ")
	tab.holds("#workloads .open", inView)
	tab.holds("#name", inView)
	tab.holds("html", "e.scrollWidth <= innerWidth")

	t.Log("an explanation has an address")
	const explained = "Deploymentshop/web.*Its label names"
	tab.do(chromedp.Click(chromedp.CSS("#workloads .open")))
	tab.shows("dialog[open]", explained)
	address := tab.value(t, "location.href")
	assert.Regexp(t, `^http://127.0.0.1:\d+/\?name=shop/we&explain=Deployment.apps/shop/web$`, address, "it holds neither the token nor the secret path")
	tab.do(chromedp.Reload())
	tab.shows("dialog[open]", explained)
	tab.value(t, "history.back()")
	tab.shows("dialog[open]", "^$")
	tab.shows("#workloads .subject", "^webshop ")
	tab.value(t, "history.forward()")
	tab.shows("dialog[open]", explained)
	tab.do(chromedp.KeyEvent(kb.Escape))
	tab.holds("html", `location.search === "?name=shop/we"`)

	t.Log("another tab can open it, and another person can with a dashboard of their own")
	second, closeTab := chromedp.NewContext(tab.ctx)
	defer closeTab()
	tab = dashboardTab{t, second}
	tab.do(chromedp.Navigate(address))
	tab.shows("dialog[open]", explained)
	tab = dashboardTab{t, dashboardBrowser(t)}
	tab.do(chromedp.Navigate(address))
	tab.shows("dialog[open] .notice", "no access.*flotilla dashboard '"+regexp.QuoteMeta(address))
	tab.shows("#screen, dialog .answer", `^\s*$`)
	_, link = startDashboard(t, f, address)
	tab.do(chromedp.Navigate(link))
	tab.shows("dialog[open]", explained)
	tab.shows("#workloads .subject", "^webshop ")
}
