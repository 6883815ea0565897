package seed

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

type loggingTest struct {
	testing.TB
	logged string
}

func (l *loggingTest) Logf(format string, args ...any) { l.logged += fmt.Sprintf(format, args...) }

func TestTheLoggedCommandReplaysARandomSeed(t *testing.T) {
	t.Setenv(variable, "random")
	test := &loggingTest{TB: t}
	drawn := For(test)

	setting := regexp.MustCompile(variable + `=(\d+) go test .* -run '\^` + t.Name()).FindStringSubmatch(test.logged)
	require.NotNil(t, setting, test.logged)
	t.Setenv(variable, setting[1])
	assert.Equal(t, drawn, For(t))
}

func TestPropertiesSeeTheSameCasesUnlessTheSeedIsRandom(t *testing.T) {
	cases := func(setting string) (drawn []int) {
		t.Setenv(variable, setting)
		Check(t, func(t *rapid.T) { drawn = append(drawn, rapid.Int().Draw(t, "n")) })
		return drawn
	}
	assert.Equal(t, cases("1"), cases(""))
	assert.NotEqual(t, cases("1"), cases("2"))
	assert.NotEqual(t, cases("random"), cases("random"))
}
