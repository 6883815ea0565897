package kinds

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

// crdWith serves v1 with these properties, in which TEMPLATE, POD and OPEN stand for schemas.
func crdWith(t *testing.T, properties string) *apiextensionsv1.CustomResourceDefinition {
	t.Helper()
	const pod = "{type: object, properties: {containers: {type: array, items: {type: object, properties: {image: {type: string}}}}}}"
	text := strings.NewReplacer("TEMPLATE", "{type: object, properties: {metadata: {type: object}, spec: "+pod+"}}",
		"POD", pod, "OPEN", "{type: object, x-kubernetes-preserve-unknown-fields: true}").Replace(properties)
	crd := &apiextensionsv1.CustomResourceDefinition{}
	require.NoError(t, yaml.UnmarshalStrict([]byte("spec: {versions: [{name: v1, served: true, schema: {openAPIV3Schema: {type: object, properties: {"+text+"}}}}]}"), crd))
	return crd
}

func TestPodTemplatesAreFoundInASchema(t *testing.T) {
	tests := map[string]struct{ properties, want string }{
		"where a Deployment has it": {`spec: {properties: {template: TEMPLATE}}`, "spec.template"},
		"under any name":            {`spec: {properties: {target: {properties: {runner: TEMPLATE}}}}`, "spec.target.runner"},
		"a bare pod spec":           {`spec: {properties: {pod: POD}}`, "spec.pod"},
		"the spec is a pod spec":    {`spec: POD`, "spec"},
		"in a list": {`spec: {properties: {head: {properties: {template: TEMPLATE}}, workers: {type: array, items: {properties: {template: TEMPLATE}}}}}`,
			"spec.head.template spec.workers.*.template"},
		"in a map":                {`spec: {properties: {roles: {type: object, additionalProperties: {properties: {template: TEMPLATE}}}}}`, "spec.roles.*.template"},
		"a list of templates":     {`spec: {properties: {templates: {type: array, items: TEMPLATE}}}`, "spec.templates.*"},
		"in a Job's template":     {`spec: {properties: {jobs: {type: array, items: {properties: {template: {properties: {spec: {properties: {template: TEMPLATE}}}}}}}}}`, "spec.jobs.*.template.spec.template"},
		"undescribed, by name":    {`spec: {properties: {sets: {type: array, items: {properties: {podTemplate: OPEN, config: OPEN}}}}}`, "spec.sets.*.podTemplate"},
		"an undescribed pod spec": {`spec: {properties: {template: {properties: {spec: OPEN}}}}`, "spec.template"},
		"an undescribed Job":      {`spec: {properties: {jobTemplate: OPEN}}`, "spec.jobTemplate.spec.template"},
		"an undescribed spec":     {`spec: OPEN`, "spec.template"},
		"volumes beside a template": {`spec: {properties: {volumes: {type: array, items: {properties: {secret: {type: object}}}}, driver: {properties: {template: OPEN}}}}`,
			"spec spec.driver.template"},
		"not in the status":           {`spec: {type: object}, status: {properties: {template: TEMPLATE}}`, ""},
		"not any containers":          {`spec: {properties: {containers: {type: array, items: {properties: {bucket: {type: string}}}}}}`, ""},
		"not a template of text":      {`spec: {properties: {template: {type: string}}}`, ""},
		"not under a name with a dot": {`spec: {properties: {a.b: TEMPLATE}}`, ""},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			crd := crdWith(t, tt.properties)
			found := PodTemplates(crd, "v1")
			assert.Equal(t, tt.want, strings.Join(found, " "))
			for _, path := range found {
				assert.NotEqual(t, NoTemplate, MatchPodTemplate(crd, "v1", path), path)
			}
			crd.Spec.Scope = apiextensionsv1.ClusterScoped
			assert.Empty(t, PodTemplates(crd, "v1"))
		})
	}
}

func TestMatchPodTemplate(t *testing.T) {
	crd := crdWith(t, `spec: {properties: {size: {type: integer}, extra: OPEN, template: TEMPLATE,
  workers: {type: array, items: {properties: {template: TEMPLATE}}}, roles: {type: object, additionalProperties: POD}}}`)
	for path, want := range map[string]Match{
		"spec.template": DescribedTemplate, "spec.template.spec": DescribedTemplate, "spec.*": DescribedTemplate,
		"spec.workers.*.template": DescribedTemplate, "spec.roles.*": DescribedTemplate, "spec.roles.chief": DescribedTemplate,
		"spec.extra": PossibleTemplate, "spec.extra.*.pod": PossibleTemplate,
		"spec.tempalte": NoTemplate, "spec.size": NoTemplate, "spec.workers.template": NoTemplate, "spec.workers.0.template": NoTemplate,
	} {
		assert.Equal(t, want, MatchPodTemplate(crd, "v1", path), path)
	}
}

func TestATypeConfigsOwnPodTemplatesStayAndAreChecked(t *testing.T) {
	crd, c := crdWith(t, `spec: {properties: {template: TEMPLATE, extra: OPEN}}`), build("example.com/v1", "Herd", "herds")
	c.Spec.PathDefinition.PodTemplates = []string{"spec.extra.pod", "spec.tempalte"}
	assert.Equal(t, []string{"spec.template"}, AddPodTemplates(c, crd))
	assert.Empty(t, AddPodTemplates(c, crd))
	assert.Equal(t, []string{"spec.extra.pod", "spec.tempalte", "spec.template"}, c.Spec.PathDefinition.PodTemplates)

	mistakes := PodTemplateMistakes(c, crd)
	require.Len(t, mistakes, 1)
	assert.Regexp(t, `^Herd has no pod template at spec.tempalte.* Did you mean "spec.template"\?$`, mistakes[0])
	assert.Empty(t, PodTemplateMistakes(c, &apiextensionsv1.CustomResourceDefinition{}), "without a CRD nothing is known")
}

func TestPodTemplatesMoveWithTheVersion(t *testing.T) {
	crd, old := crdWith(t, `spec: {properties: {runner: TEMPLATE}}`), build("example.com/v1alpha1", "Herd", "herds")
	assert.Empty(t, FollowCRD(old, crd).Spec.PathDefinition.PodTemplates, "a kind that had none gets none unasked")
	old.Spec.PathDefinition.PodTemplates = []string{"spec.template"}
	assert.Equal(t, []string{"spec.runner"}, FollowCRD(old, crd).Spec.PathDefinition.PodTemplates)
}
