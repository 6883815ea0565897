package v1alpha1

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestClusterKeyMatchesWhatExistingToolsCompute(t *testing.T) {
	assert.Equal(t, "2q0tEVfkjMoqzgkH8KYp0wWSSgctycBvQlQvgE", ClusterKey("edge-1"))
}
