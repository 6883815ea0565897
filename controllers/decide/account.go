package decide

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/merge"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Each member makes its own default ServiceAccount, and its people set it up, often with kubectl.
// So the hub only adds its settings to that account, and takes nothing else away.

// replacedSettingsAnnotation has, for each setting that the hub has put on a default account, the member's own value or null.
// Neither managed fields nor the record of what was sent can tell that both sides name one pull Secret.
const replacedSettingsAnnotation = "flotilla.sh/replaced-settings"

const automountField = "automountServiceAccountToken"

// The fields of a ServiceAccount that hold several settings.
var (
	settingMaps  = []string{"labels", "annotations"}
	settingLists = []string{"imagePullSecrets", "secrets"}
)

// accountSettings are a ServiceAccount's values by path, such as "labels.team" or "imagePullSecrets.registry". The hub's marks are not among them.
type accountSettings map[string]any

func settingsOf(account *unstructured.Unstructured) accountSettings {
	settings := accountSettings{}
	if automount := account.Object[automountField]; automount != nil {
		settings[automountField] = automount
	}
	for _, field := range settingMaps {
		for key, value := range resource.ObjectAt(account.Object, "metadata", field) {
			if !isHubMark(key) {
				settings[field+"."+key] = value
			}
		}
	}
	for _, field := range settingLists {
		for _, entry := range resource.ListAt(account.Object, field) {
			settings[field+"."+resource.StringAt(entry, "name")] = entry
		}
	}
	return settings
}

func isHubMark(key string) bool {
	return key == corev1alpha1.ManagedLabel || key == corev1alpha1.AdoptedAnnotation || slices.Contains(Bookkeeping, key)
}

// writeTo gives an account just these settings, beside the hub's marks. List entries keep the order that they have in live.
func (s accountSettings) writeTo(account, live *unstructured.Unstructured) {
	delete(account.Object, automountField)
	if automount, set := s[automountField]; set {
		account.Object[automountField] = automount
	}
	withSettings := func(field string, entries map[string]string) map[string]string {
		next := map[string]string{}
		for key, value := range entries {
			if isHubMark(key) {
				next[key] = value
			}
		}
		for path, value := range s {
			if key, inField := strings.CutPrefix(path, field+"."); inField {
				next[key], _ = value.(string)
			}
		}
		return next
	}
	account.SetLabels(withSettings("labels", account.GetLabels()))
	account.SetAnnotations(withSettings("annotations", account.GetAnnotations()))

	unwritten := maps.Clone(s)
	for _, field := range settingLists {
		var list []any
		for _, entry := range slices.Concat(resource.ListAt(live.Object, field), resource.ListAt(account.Object, field)) {
			path := field + "." + resource.StringAt(entry, "name")
			if value, set := unwritten[path]; set {
				list = append(list, value)
				delete(unwritten, path)
			}
		}
		delete(account.Object, field)
		if len(list) > 0 {
			account.Object[field] = list
		}
	}
}

// IsDefaultAccount reports whether the copy is the member's default ServiceAccount, which the hub never deletes.
func (d Delivery) IsDefaultAccount() bool {
	// The kind comes first, since SourceRef reads the template.
	return d.Type.GVK().GroupKind() == resource.ServiceAccountKind && resource.IsDefaultAccount(resource.SourceRef(d.Federated))
}

// membersSettings returns what a default account would hold if the hub had never written to it.
func (d Delivery) membersSettings(live *unstructured.Unstructured) accountSettings {
	own := settingsOf(live)
	var replaced accountSettings
	// Without a record that can be read, as after an orphaning, all of it is the member's.
	if !d.Owns(live) || json.Unmarshal([]byte(live.GetAnnotations()[replacedSettingsAnnotation]), &replaced) != nil {
		return own
	}
	maps.Copy(own, replaced)
	maps.DeleteFunc(own, func(_ string, value any) bool { return value == nil })
	return own
}

// mergeAccount is mergeWith for a default account, in which the member keeps each of its settings that the hub
// does not send, whoever wrote it. It records the others. live is nil if the member has yet to make the account.
func (d Delivery) mergeAccount(object, live *unstructured.Unstructured, rules merge.Rules, past Past) (wanted *unstructured.Unstructured, reverts []merge.Revert) {
	sent := settingsOf(object)
	if live == nil {
		wanted, live = object, &unstructured.Unstructured{}
	} else {
		wanted, reverts = d.mergeWith(object, live, rules, past)
	}
	next, merged, replaced := d.membersSettings(live), settingsOf(wanted), accountSettings{}
	for path := range sent {
		replaced[path] = next[path]
		if value, set := merged[path]; set {
			next[path] = value
		}
	}
	next.writeTo(wanted, live)
	record, _ := json.Marshal(replaced) // The values were decoded from JSON.
	annotations := wanted.GetAnnotations()
	annotations[replacedSettingsAnnotation] = string(record)
	wanted.SetAnnotations(annotations)
	return wanted, slices.DeleteFunc(reverts, func(revert merge.Revert) bool {
		return revert.Added || (revert.Path == automountField && sent[automountField] == nil)
	})
}

// WithoutSettings returns a member's default account without the hub's settings and marks, and with the values that those replaced.
func (d Delivery) WithoutSettings(live *unstructured.Unstructured) *unstructured.Unstructured {
	account := live.DeepCopy()
	account.SetLabels(nil)
	account.SetAnnotations(nil)
	d.membersSettings(live).writeTo(account, live)
	return account
}
