package owed

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
)

func TestAUserMayOnlyRetryAndSkip(t *testing.T) {
	type owed = fleetv1alpha1.OwedJob
	for name, tt := range map[string]struct {
		edit    func(*owed)
		allowed bool
	}{
		"a retry":             {func(o *owed) { o.Spec.Members[0].Retries++ }, true},
		"a skip":              {func(o *owed) { o.Spec.Members[0].Skipped = true }, true},
		"a label":             {func(o *owed) { o.Labels = map[string]string{"a": "b"} }, true},
		"a retry taken back":  {edit: func(o *owed) { o.Spec.Members[0].Retries-- }},
		"a skip taken back":   {edit: func(o *owed) { o.Spec.Members[1].Skipped = false }},
		"another member":      {edit: func(o *owed) { o.Spec.Members[0].Cluster = "pune" }},
		"one member more":     {edit: func(o *owed) { o.Spec.Members = append(o.Spec.Members, fleetv1alpha1.OwingMember{Cluster: "pune"}) }},
		"one member fewer":    {edit: func(o *owed) { o.Spec.Members = o.Spec.Members[:1] }},
		"another need":        {edit: func(o *owed) { o.Spec.Needs = []fleetv1alpha1.KeptObject{{Kind: "ClusterRoleBinding"}} }},
		"a result":            {edit: func(o *owed) { o.Status.Members = []fleetv1alpha1.MemberStatus{{Cluster: "lima", Reason: "Complete"}} }},
		"a finalizer":         {edit: func(o *owed) { o.Finalizers = []string{"example.com/keep"} }},
		"an owner to go with": {edit: func(o *owed) { o.OwnerReferences = []metav1.OwnerReference{{Name: "a"}} }},
	} {
		old := &owed{Spec: fleetv1alpha1.OwedJobSpec{Members: []fleetv1alpha1.OwingMember{{Cluster: "lima", Retries: 1}, {Cluster: "oslo", Skipped: true}}}}
		next := old.DeepCopy()
		tt.edit(next)
		assert.Equal(t, tt.allowed, onlyRetriesOrSkips(old, next), name)
	}
}
