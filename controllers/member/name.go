package member

import (
	"errors"
	"fmt"

	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// HubContext is the hub's own context in the admin kubeconfig.
const HubContext = "hub"

// ValidateName checks the name that a cluster asks to join under.
func ValidateName(name string) error {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Errorf("%q cannot name a member: use up to 253 lower-case letters, digits, '-' and '.', starting and ending with a letter or digit", name)
	}
	if name == HubContext {
		return errors.New(`"hub" cannot name a member, because that is the hub's own kubeconfig context: choose another name`)
	}
	return nil
}

// ValidateLabels checks the labels that a cluster asks to join with.
func ValidateLabels(labels map[string]string) error {
	return metav1validation.ValidateLabels(labels, field.NewPath("label")).ToAggregate()
}

// Context is the member's context in the admin kubeconfig. It is the member's
// name, except for a hand-written member that has taken the hub's.
func Context(name string) string {
	if name == HubContext {
		return "member/" + name
	}
	return name
}
