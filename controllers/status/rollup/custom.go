package rollup

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// custom shows the status of a custom resource's only copy. Of several copies
// it can combine only the replica counts that the type config points to.
func custom(in Input) map[string]any {
	if len(in.Reports) == 1 {
		return soleStatus(in, in.Reports[0])
	}
	if len(in.Reports) == 0 || in.Paths.ReplicasSpec == "" || in.Paths.ReplicasStatus == "" {
		return nil
	}

	reports := make([]report[struct{}], len(in.Reports))
	for i, r := range in.Reports {
		reports[i].progress = progressOf(in, r)
	}
	total := combine(in, desired(in, in.Paths.ReplicasSpec), reports)

	counts := map[string]any{}
	for path, count := range map[string]int32{
		in.Paths.ReplicasStatus: total.replicas, in.Paths.ReadyReplicasStatus: total.ready, in.Paths.AvailableReplicasStatus: total.available,
	} {
		if inStatus, ok := strings.CutPrefix(path, "status."); ok {
			if unstructured.SetNestedField(counts, int64(count), strings.Split(inStatus, ".")...) != nil {
				return nil
			}
		}
	}
	return counts
}

// soleStatus is the status of an only copy, with the member's generations translated into the hub's.
func soleStatus(in Input, r Report) map[string]any {
	if r.Copy == nil {
		return nil
	}
	status, _, _ := unstructured.NestedMap(r.Copy.Object, "status")
	translate := func(fields map[string]any) {
		seen, ok := fields["observedGeneration"].(int64)
		if !ok {
			return
		}
		fields["observedGeneration"] = in.Source.GetGeneration() - 1
		if in.Decided && r.Current && seen >= r.Copy.GetGeneration() {
			fields["observedGeneration"] = in.Source.GetGeneration()
		}
	}
	translate(status)
	for _, condition := range resource.ListAt(status, "conditions") {
		translate(condition)
	}
	return status
}
