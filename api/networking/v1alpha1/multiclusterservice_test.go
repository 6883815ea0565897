package v1alpha1

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheNewestSpellingThatNamesMembersWins(t *testing.T) {
	var spec MultiClusterServiceSpec
	assert.Empty(t, spec.Consumers())

	spec.Range.ClusterNames = []string{"reno", "lima", "reno"}
	assert.Equal(t, []string{"lima", "reno"}, spec.Consumers())
	assert.Equal(t, []string{"reno", "lima", "reno"}, spec.Range.ClusterNames, "the spec may be a cache's")
	assert.Empty(t, spec.Providers())

	spec.ServiceConsumptionClusters, spec.ServiceProvisionClusters = []string{"oslo"}, []string{"pune"}
	assert.Equal(t, []string{"oslo"}, spec.Consumers())
	assert.Equal(t, []string{"pune"}, spec.Providers())

	spec.ConsumerClusters, spec.ProviderClusters = []ClusterSelector{{Name: "pune"}}, []ClusterSelector{{Name: "oslo"}}
	assert.Equal(t, []string{"pune"}, spec.Consumers())
	assert.Equal(t, []string{"oslo"}, spec.Providers())
}
