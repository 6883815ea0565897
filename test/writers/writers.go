// Package writers is a model of three writers to one object: the hub, a controller in the member, and a person there.
package writers

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// The field managers in the member.
const (
	Controller = "site-operator"
	Person     = "kubectl-edit"
)

// Kind is an object, and the lists and maps in it that all three write to.
type Kind struct {
	// Manifest is JSON, without metadata.
	Manifest string
	// whole says that the hub keeps nobody's additions.
	whole       bool
	collections []collection
}

// collection is a list or a map. Its entries have names such as hub-1, and values such as val2.
type collection struct {
	// path goes through the first entry of any list on the way.
	path string
	// entry is the JSON of a list's entry, with NAME and VALUE in it. A map has none.
	entry string
	// atomic says that managed fields have one owner for all of it, and personal that a person's additions stay.
	atomic, personal bool
	// nameOnly says that an entry with another value would be another entry.
	nameOnly bool
}

// Kinds have keyed, atomic and scalar lists, and granular and atomic maps.
var Kinds = map[string]Kind{
	"Deployment": {
		Manifest: `{"apiVersion":"apps/v1","kind":"Deployment","spec":{"replicas":0,"selector":{"matchLabels":{"app":"web"}},
			"template":{"metadata":{"labels":{"app":"web"}},"spec":{"containers":[{"name":"web","image":"web:1"}]}}}}`,
		collections: []collection{
			{path: "spec.template.metadata.annotations", personal: true},
			{path: "spec.template.spec.nodeSelector", atomic: true},
			{path: "spec.template.spec.volumes", entry: `{"name":"NAME","secret":{"secretName":"VALUE"}}`},
			{path: "spec.template.spec.tolerations", entry: `{"key":"NAME","operator":"Equal","value":"VALUE"}`, atomic: true},
			{path: "spec.template.spec.containers.env", entry: `{"name":"NAME","value":"VALUE"}`},
			{path: "spec.template.spec.containers.args", entry: `"--NAME=VALUE"`, atomic: true},
		},
	},
	"Secret": {
		Manifest:    `{"apiVersion":"v1","kind":"Secret"}`,
		collections: []collection{{path: "data", personal: true}, {path: "metadata.annotations", personal: true}},
	},
	"ServiceAccount": {
		Manifest: `{"apiVersion":"v1","kind":"ServiceAccount"}`,
		collections: []collection{
			{path: "secrets", entry: `{"name":"NAME-VALUE"}`, personal: true, nameOnly: true},
			{path: "imagePullSecrets", entry: `{"name":"NAME-VALUE"}`, atomic: true, personal: true, nameOnly: true},
		},
	},
	"Ingress": {
		Manifest:    `{"apiVersion":"networking.k8s.io/v1","kind":"Ingress","spec":{"defaultBackend":{"service":{"name":"web","port":{"number":80}}}}}`,
		collections: []collection{{path: "spec.tls", entry: `{"hosts":["NAME.example.com"],"secretName":"VALUE"}`, atomic: true}},
	},
	"NetworkPolicy": {
		Manifest: `{"apiVersion":"networking.k8s.io/v1","kind":"NetworkPolicy","spec":{"podSelector":{},"policyTypes":["Ingress"]}}`, whole: true,
		collections: []collection{
			{path: "spec.podSelector.matchLabels", atomic: true},
			{path: "spec.ingress", entry: `{"from":[{"podSelector":{"matchLabels":{"NAME":"VALUE"}}}]}`, atomic: true},
		},
	},
}

// Step is one write.
type Step struct {
	// Manager is empty for a write to the source.
	Manager string
	// SeenBefore says that the hub must have caught up before the step, and SeenAfter that it must before the next.
	// Nothing else tells which entry of an atomic list a writer touched.
	SeenBefore, SeenAfter bool
	// Undone says that the hub may have to write because of it, though the source has not changed.
	Undone bool

	collection  collection
	name, value string
}

func (s Step) String() string {
	return fmt.Sprintf("%q sets %s[%s] to %q", s.Manager, s.collection.path, s.name, s.value)
}

// Model knows what a copy must hold once the hub has seen every step.
type Model struct {
	kind   Kind
	random *rand.Rand
	// want has each entry's value by "path[name]".
	want map[string]string
}

// New returns a model of an object that has no entries yet.
func New(kind Kind, random *rand.Rand) *Model {
	return &Model{kind: kind, random: random, want: map[string]string{}}
}

// Next draws a step: someone sets or removes an entry of their own, or one of the hub's.
func (m *Model) Next() Step {
	s := Step{collection: m.kind.collections[m.random.IntN(len(m.kind.collections))], Manager: []string{"", "", Controller, Person}[m.random.IntN(4)]}
	if m.random.IntN(3) > 0 {
		s.value = fmt.Sprint("val", m.random.IntN(3))
	}
	if s.collection.nameOnly && s.value != "" {
		s.value = "val1"
	}
	key := func(owner string) string {
		s.name = fmt.Sprintf("%s-%d", owner, m.random.IntN(3))
		return fmt.Sprintf("%s[%s]", s.collection.path, s.name)
	}
	entry, lasts := key("hub"), s.Manager == ""
	if meddles := m.want[entry] != "" && m.random.IntN(2) == 0; s.Manager != "" && meddles {
		s.SeenBefore, s.SeenAfter = true, s.collection.atomic
	} else if s.Manager == Controller {
		entry, lasts = key("own"), !m.kind.whole
	} else if s.Manager == Person {
		entry, lasts = key("hand"), s.collection.personal
		s.SeenBefore, s.SeenAfter = s.collection.atomic, s.collection.atomic
	}
	if s.Undone = !lasts; lasts {
		if m.want[entry] = s.value; s.value == "" {
			delete(m.want, entry)
		}
	}
	return s
}

// Apply makes the step's change to the source or the copy.
func (s Step) Apply(object *unstructured.Unstructured) {
	parent, field := s.collection.in(object)
	if s.collection.entry == "" {
		entries, _ := parent[field].(map[string]any)
		next := map[string]any{}
		maps.Copy(next, entries)
		if next[s.name] = s.value; s.value == "" {
			delete(next, s.name)
		}
		if parent[field] = next; len(next) == 0 {
			delete(parent, field)
		}
		return
	}
	entries, _ := parent[field].([]any)
	entry := resource.Decode([]byte(`{"entry":` + strings.NewReplacer("NAME", s.name, "VALUE", s.value).Replace(s.collection.entry) + `}`))["entry"]
	switch i := slices.IndexFunc(entries, func(e any) bool { name, _ := read(e); return name == s.name }); {
	case i >= 0 && s.value == "":
		entries = slices.Delete(entries, i, i+1)
	case i >= 0:
		entries[i] = entry
	case s.value == "val0":
		entries = slices.Insert(entries, 0, entry)
	case s.value != "":
		entries = append(entries, entry)
	}
	if parent[field] = entries; len(entries) == 0 {
		delete(parent, field)
	}
}

// Want lists the entries that the copy must have, as Entries does.
func (m *Model) Want() (entries []string) {
	for key, value := range m.want {
		entries = append(entries, key+"="+value)
	}
	slices.Sort(entries)
	return entries
}

// Entries lists the entries that an object has, with any that it has twice.
func (m *Model) Entries(object *unstructured.Unstructured) (entries []string) {
	for _, c := range m.kind.collections {
		add := func(name, value string) { entries = append(entries, fmt.Sprintf("%s[%s]=%s", c.path, name, value)) }
		parent, field := c.in(object)
		switch found := parent[field].(type) {
		case []any:
			for _, entry := range found {
				add(read(entry))
			}
		case map[string]any:
			for name, value := range found {
				if namePattern.MatchString(name) {
					add(name, fmt.Sprint(value))
				}
			}
		}
	}
	slices.Sort(entries)
	return entries
}

func (c collection) in(object *unstructured.Unstructured) (parent map[string]any, field string) {
	parent, steps := object.Object, strings.Split(c.path, ".")
	for _, step := range steps[:len(steps)-1] {
		if list := resource.ListAt(parent, step); len(list) > 0 {
			parent = list[0]
		} else {
			parent = resource.ObjectAt(parent, step)
		}
	}
	return parent, steps[len(steps)-1]
}

var namePattern, valuePattern = regexp.MustCompile(`(hub|own|hand)-\d`), regexp.MustCompile(`val\d`)

func read(entry any) (name, value string) {
	text, _ := json.Marshal(entry) // It was decoded from JSON.
	return string(namePattern.Find(text)), string(valuePattern.Find(text))
}
