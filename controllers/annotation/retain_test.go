package annotation

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestParseRetainFields(t *testing.T) {
	tests := map[string]struct {
		text  string
		want  []string
		cause string
	}{
		"order, spaces and repeats do not matter": {text: " spec.replicas,\n data.a ,spec.replicas\n", want: []string{"data.a", "spec.replicas"}},
		"a key may have dots and a slash":         {text: "metadata.annotations.example.com/owner", want: []string{"metadata.annotations.example.com/owner"}},
		"a data key may begin with a dot":         {text: "data..dockerconfigjson", want: []string{"data..dockerconfigjson"}},
		"a whole field":                           {text: "rules", want: []string{"rules"}},
		"one mistake leaves the other paths":      {text: "spec.replicas,.spec.paused", want: []string{"spec.replicas"}, cause: `".spec.paused" is not field names`},
		"a last comma":                            {text: "rules,", want: []string{"rules"}, cause: "comma with no path"},
		"nothing":                                 {text: " ", cause: "empty"},
		"a JSON list":                             {text: `["spec.replicas"]`, cause: "without brackets"},
		"a JSON pointer":                          {text: "/spec/replicas", cause: "joined by dots"},
		"slashes":                                 {text: "spec/replicas", cause: "joined by dots"},
		"a JSONPath":                              {text: "{.spec.replicas}", cause: "joined by dots"},
		"two dots":                                {text: "spec..replicas", cause: "joined by dots"},
		"a last dot":                              {text: "data.", cause: "joined by dots"},
		"spaces between paths":                    {text: "data.a data.b", cause: "put commas"},
		"semicolons between paths":                {text: "data.a;data.b", cause: "put commas"},
		"an index":                                {text: "spec.containers[0].image", cause: "by its name"},
		"a wildcard":                              {text: "data.*", cause: "wildcard"},
		"an escaped dot":                          {text: `data.tls\.crt`, cause: "needs none"},
		"stringData":                              {text: "stringData.token", cause: `write "data.token"`},
		"the kind":                                {text: "kind", cause: "cannot be left"},
		"the name":                                {text: "metadata.name", cause: "one label or annotation"},
		"all labels":                              {text: "metadata.labels", cause: "one label or annotation"},
		"a mark of the hub's":                     {text: "metadata.labels.kubeadmiral.io/managed", cause: "own mark"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			paths, err := ParseRetainFields(tt.text)
			assert.Equal(t, tt.want, paths)
			if tt.cause == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, tt.cause)
			}
		})
	}
}
