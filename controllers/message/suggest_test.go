package message_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/flotilla-sh/flotilla/controllers/message"
)

func TestNearest(t *testing.T) {
	names := []string{"storefront", "member-2", "member-1", "oslo"}
	for typed, want := range map[string]string{
		"olso": "oslo", "Oslo": "oslo", "storfront": "storefront", "member-3": "member-1", "database": "", "": "",
	} {
		assert.Equal(t, want, message.Nearest(typed, names), "for %q", typed)
	}
}
