package deliver

import (
	"encoding/base64"
	"encoding/pem"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/flotilla-sh/flotilla/controllers/member"
)

func TestWhichWarningsAreShown(t *testing.T) {
	const (
		affinity = "spec.SessionAffinity is ignored for headless services"
		noPEM    = "tls: failed to find any PEM data in certificate input"
		secret   = "apiVersion: v1, kind: Secret, "
	)
	certificate := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte("a")}))
	for name, tt := range map[string]struct{ stored, warning, want string }{
		"not a default affinity":            {"kind: Service, spec: {sessionAffinity: None}", affinity, ""},
		"an affinity that was chosen":       {"kind: Service, spec: {sessionAffinity: ClientIP}", affinity, affinity},
		"not the format of a number":        {"kind: CustomResourceDefinition", `unrecognized format "int64"`, ""},
		"a misspelt format":                 {"kind: CustomResourceDefinition", `unrecognized format "emial"`, `unrecognized format "emial"`},
		"not a Secret that is to be filled": {secret + `data: {tls.crt: ""}`, noPEM, ""},
		"nor one that has been":             {secret + "data: {tls.crt: " + certificate + "}", noPEM, ""},
		"a certificate that is none":        {secret + "data: {tls.crt: aHVudGVyMg==}", noPEM, noPEM},
		"without a Secret's data":           {secret + "data: {password: aHVudGVyMg==}", "hunter2 is weak", "*** is weak"},
	} {
		t.Run(name, func(t *testing.T) {
			stored := &unstructured.Unstructured{}
			require.NoError(t, yaml.Unmarshal([]byte("{"+tt.stored+"}"), &stored.Object))
			if tt.want != "" {
				tt.want = "The member warns: " + tt.want + "."
			}
			assert.Equal(t, tt.want, reply{stored, stored, member.Warnings{tt.warning}}.warningText())
		})
	}
}
