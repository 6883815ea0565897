package interop

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// manualSteps returns the sh blocks under a heading of a page, each to be run as its reader would, and to stop at its first failure.
func manualSteps(t *testing.T, f *fleet.Fleet, page, heading string) (steps []stock.Command) {
	text, err := os.ReadFile("../../docs/" + page)
	require.NoError(t, err)
	_, section, found := strings.Cut(string(text), "\n## "+heading+"\n")
	require.True(t, found, heading)
	section, _, _ = strings.Cut(section, "\n## ")
	programs := t.TempDir()
	binary, err := filepath.Abs(fleet.Binary(t))
	require.NoError(t, err)
	require.NoError(t, os.Symlink(binary, filepath.Join(programs, "flotilla")))
	environment := []string{"KUBECONFIG=" + f.Hub.Kubeconfig(), "FLOTILLA_DATA_DIR=", "KUBECACHEDIR=" + t.TempDir(), "PATH=" + programs + ":" + os.Getenv("PATH")}
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
		steps = append(steps, stock.Command{Program: "sh", Args: []string{"-ec", "cd ../..\n" + block[1]}, Env: environment})
	}
	return steps
}

func TestTheManualsRolloutsRunAsWritten(t *testing.T) {
	f := fleet.Start(t, embed.Options{Sandboxes: 3})
	example, tutorial := manualSteps(t, f, "rollouts.md", "Try it"), manualSteps(t, f, "tutorial.md", "5. Ship a bad image")
	require.Len(t, example, 4)
	require.Len(t, tutorial, 3)
	_, link := startDashboard(t, f)
	tab := dashboardTab{t, dashboardBrowser(t)}
	tab.do(chromedp.Navigate(link))
	const card = `#rollouts [data-key$="/store/staged"]`

	t.Log("the dashboard draws the stages as they go")
	example[0].Must(t)
	tab.shows(card+" > .title", "^stagedstore.*revision 1Waiting for approval$")
	tab.shows(card+" .stage", "^canaryPassedmember-1revision 1Passed restWaiting for approvalmember-2no revisionWaiting")

	t.Log("a watch outlasts a restart of the hub")
	watch := stock.Command{Program: fleet.Binary(t), Env: example[0].Env}.With("rollout", "status", "deployment/web", "-n", "store", "--watch").Background(t)
	require.NoError(t, watch.AwaitOutput(t.Context(), "WaitingForApproval"))
	require.NoError(t, f.Hub.Close())
	fleet.Eventually(t, func(c *assert.CollectT) { assert.Contains(c, watch.Stderr(), "The hub cannot be reached") })
	f.Restart(t)
	assert.Contains(t, example[1].Must(t), "Complete: Revision 1")
	require.NoError(t, watch.Wait(t.Context()))
	tab.shows(card+" > .title", "revision 1Complete$")

	t.Log("a bad image stops at the canary, in the example and in the tutorial")
	manualSteps(t, f, "tutorial.md", "2. Run an application")[0].Must(t)
	tutorial[0].Must(t)
	for _, bad := range []*stock.Process{example[2].Background(t), tutorial[1].Background(t)} {
		require.ErrorContains(t, bad.Wait(t.Context()), "exit status 1")
		assert.Regexp(t, `(?s)\nRolledBack: Revision 2 failed in member-1\..*nginx:missing.*member-2 +1 +Waiting`, bad.Stdout())
	}
	tab.shows(card+" .stage.Failed", "^canaryFailedmember-1revision 1Rolled back.*nginx:missing")
	tab.do(chromedp.EmulateViewport(360, 740))
	tab.holds("html", "e.scrollWidth <= innerWidth")
	for _, mended := range []*stock.Process{example[3].Background(t), tutorial[2].Background(t)} {
		require.NoError(t, mended.Wait(t.Context()))
		assert.Contains(t, mended.Stdout(), "Complete: Revision 3")
	}

	t.Log("a stage's name stays text")
	f.Apply(t, "store", `---
{apiVersion: core.kubeadmiral.io/v1alpha1, kind: PropagationPolicy, metadata: {name: staged},
  spec: {schedulingMode: Duplicate, rollout: {stages: [{name: "`+dashboardMarkup+`"}]}}}`)
	tab.shows(card+" .stage b", "^"+regexp.QuoteMeta(dashboardMarkup))
	assert.Equal(t, "null", tab.value(t, "document.getElementById('planted')"))
}
