package message

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyWhatIsOverTheLimitIsCounted(t *testing.T) {
	assert.Equal(t, "a, b", List([]string{"a", "b"}, ", ", 2))
	assert.Equal(t, "a; b and 1 more", List([]string{"a", "b", "c"}, "; ", 2))
	assert.Equal(t, "One. Two.", Sentences([]string{"One.", "Two."}, 2))
	assert.Equal(t, "One. And 1 more.", Sentences([]string{"One.", "Two."}, 1))
}
