// Package conformance runs the unmodified Multi-Cluster Services conformance
// suite against two sandboxes of the flotilla binary named by $FLOTILLA_BINARY.
//
// It is a module of its own, because the suite registers flags for the whole
// process and brings dependencies that the product does not need. The suite
// leaves report.html and report.yaml in this directory.
package conformance

import (
	"bufio"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"
	"sigs.k8s.io/mcs-api/conformance"
)

// A sandbox's pods are simulated, so the specs that send packets from one cannot run.
const withoutRealPods = "!DNS && !Connectivity"

// The suite also succeeds when it skips specs.
var _ = ginkgo.ReportAfterSuite("count the specs that passed", func(report ginkgo.Report) {
	passed, required := 0, 0
	for _, spec := range report.SpecReports.WithLeafNodeType(types.NodeTypeIt).WithState(types.SpecStatePassed) {
		passed++
		if match, _ := spec.MatchesLabelFilter(conformance.RequiredLabel); match {
			required++
		}
	}
	gomega.Expect([]int{passed, required}).To(gomega.Equal([]int{18, 15}), "specs passed, and Required ones among them")
})

func TestConformance(t *testing.T) {
	for name, value := range map[string]string{
		"kubeconfig":          startHub(t),
		"contexts":            "member-1,member-2",
		"ginkgo.label-filter": withoutRealPods,
		"organization":        "flotilla-sh",
		"project":             "flotilla (simulated pods)",
	} {
		if err := flag.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
	conformance.TestConformance(t)
}

// startHub returns the kubeconfig of a hub that ends with the test.
func startHub(t *testing.T) string {
	binary, dir := os.Getenv("FLOTILLA_BINARY"), t.TempDir()
	if binary == "" {
		t.Fatal(`FLOTILLA_BINARY is not set; run "make conformance"`)
	}
	hub := exec.Command(binary, "up", "--data-dir", dir, "--listen", "127.0.0.1:0", "--sandbox", "2")
	hub.Stderr = os.Stderr
	output, err := hub.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := hub.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = hub.Process.Signal(os.Interrupt) // Wait tells if it had ended already.
		_, _ = io.Copy(io.Discard, output)
		if err := hub.Wait(); err != nil {
			t.Errorf("the hub did not stop cleanly: %v", err)
		}
	})

	for lines := bufio.NewScanner(output); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "flotilla is ready") {
			return filepath.Join(dir, "admin.kubeconfig")
		}
	}
	t.Fatal("the hub ended before it was ready")
	return ""
}
