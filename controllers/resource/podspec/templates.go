package podspec

import (
	"fmt"
	"strings"
)

// Templates returns the pod templates at some dotted paths, sharing the workload's values. A bare pod spec is none.
// Each has a key that finds it in another version of the workload too: its path, with list entries by name if they have one.
func Templates(workload map[string]any, paths []string) map[string]map[string]any {
	templates := map[string]map[string]any{}
	for _, path := range paths {
		addTemplates(templates, workload, strings.Split(path, "."), "")
	}
	return templates
}

func addTemplates(templates map[string]map[string]any, value any, path []string, key string) {
	fields, _ := value.(map[string]any)
	switch {
	case len(path) == 0:
		if _, isTemplate := fields["spec"].(map[string]any); isTemplate {
			templates[key] = fields
		}
	case path[0] != Each:
		addTemplates(templates, fields[path[0]], path[1:], key+"."+path[0])
	default:
		for name, entry := range fields {
			addTemplates(templates, entry, path[1:], key+"."+name)
		}
		entries, _ := value.([]any)
		for i, entry := range entries {
			var id any = i
			if entry, _ := entry.(map[string]any); entry["name"] != nil {
				id = entry["name"]
			}
			addTemplates(templates, entry, path[1:], fmt.Sprint(key, ".", id))
		}
	}
}

// TemplateConfigReferences is ConfigReferences for one of Templates.
func TemplateConfigReferences(template map[string]any) []ConfigReference {
	spec, _ := template["spec"].(map[string]any)
	return ConfigReferences(referringFields(spec))
}
