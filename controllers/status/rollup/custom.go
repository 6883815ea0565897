package rollup

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// custom shows the status of a custom resource's only copy. Of several copies
// it can combine only the replica counts that the type config points to.
func custom(in Input) map[string]any {
	if len(in.Reports) == 1 {
		return only(in, in.Reports[0])
	}
	if len(in.Reports) == 0 || in.Paths.ReplicasSpec == "" || in.Paths.ReplicasStatus == "" {
		return nil
	}

	members := make([]progress, len(in.Reports))
	for i, r := range in.Reports {
		members[i] = progress{member: r.Member, want: 1}
		if r.Copy == nil {
			continue
		}
		m := &members[i]
		m.want = countAt(r.Copy, in.Paths.ReplicasSpec, 1)
		m.replicas = countAt(r.Copy, in.Paths.ReplicasStatus, 0)
		m.updated, m.ready, m.available = m.replicas, m.replicas, m.replicas
		if in.Paths.ReadyReplicasStatus != "" {
			m.ready = countAt(r.Copy, in.Paths.ReadyReplicasStatus, 0)
			m.available = m.ready
		}
		if in.Paths.AvailableReplicasStatus != "" {
			m.available = countAt(r.Copy, in.Paths.AvailableReplicasStatus, 0)
		}
		m.observed, m.done = r.Current, m.replicas == m.want && m.available >= m.want
	}
	total := combine(in, countAt(in.Source, in.Paths.ReplicasSpec, 1), members)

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

// only translates the generations in a copy's status, which count the member's writes and not the hub's.
func only(in Input, r Report) map[string]any {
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
	conditions, _ := status["conditions"].([]any)
	for _, c := range conditions {
		if fields, ok := c.(map[string]any); ok {
			translate(fields)
		}
	}
	return status
}

func countAt(object *unstructured.Unstructured, path string, otherwise int32) int32 {
	if count, found, _ := unstructured.NestedInt64(object.Object, strings.Split(path, ".")...); found {
		return int32(count)
	}
	return otherwise
}
