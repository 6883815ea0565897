package deliver

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/controllers/message"
)

const fieldsNamed = 5

// fightReport says who fights over what, and the way out. retained is the source's retain-fields annotation.
// Like undoneReport it quotes no value, since the copy may be a Secret.
func fightReport(over damage, ownedWhole bool, retained string) string {
	pace := "only once a minute"
	if ownedWhole {
		pace = "every few seconds"
	}
	if len(over.reverts) == 0 {
		return fmt.Sprintf("Something there keeps deleting it, so the hub creates it again %s. Stop what deletes it, which the member's audit log names, or keep the object out of this member.", pace)
	}
	deeds := "changing " + over.fields()
	if over.deleted {
		deeds += ", and it is deleted too"
	}
	text := fmt.Sprintf("%s keeps %s, so the hub repairs it %s. Stop that writer", cmp.Or(over.writer("Field manager"), "Something there"), deeds, pace)
	if advice := retainAdvice(over, retained); advice != "" {
		text += ", or " + advice
	}
	return text + "."
}

// undoneReport tells of one repair.
func undoneReport(member string, undone damage, retained string) string {
	by := undone.writer("field manager")
	if by != "" {
		by = " by " + by
	}
	text := fmt.Sprintf("Undid a change to %s in %s%s. Make the change on the hub", undone.fields(), member, by)
	if advice := retainAdvice(undone, retained); advice != "" {
		text += ", or " + advice
	}
	return text + "."
}

func (d damage) paths() []string {
	paths := sets.New[string]()
	for _, revert := range d.reverts {
		paths.Insert(revert.Path)
	}
	return sets.List(paths)
}

func (d damage) fields() string {
	return message.List(d.paths(), ", ", fieldsNamed)
}

// writer names the managers that are known. Managed fields do not tell who has removed a field.
func (d damage) writer(noun string) string {
	managers := sets.New[string]()
	for _, revert := range d.reverts {
		if revert.Manager != "" {
			managers.Insert(fmt.Sprintf("%q", revert.Manager))
		}
	}
	if len(managers) == 0 {
		return ""
	}
	return noun + " " + message.List(sets.List(managers), " or ", fieldsNamed)
}

// retainAdvice gives the annotation's whole new value, so that following it drops no path that is retained already.
func retainAdvice(d damage, retained string) string {
	paths := slices.DeleteFunc(d.paths(), func(path string) bool {
		return strings.Contains(path, ",") || annotation.CheckRetainedPath(path) != nil
	})
	if len(paths) == 0 {
		return ""
	}
	already, _ := annotation.ParseRetainFields(retained) // What cannot be read retains nothing.
	return fmt.Sprintf("leave that to the member by annotating the object on the hub with %s=%s",
		corev1alpha1.RetainFieldsAnnotation, strings.Join(append(already, paths[:min(len(paths), fieldsNamed)]...), ","))
}
