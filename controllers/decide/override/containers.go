package override

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

type container struct {
	corev1.Container
	path string
}

// containers returns those with one of the names, init containers included, or
// all of them if no name is given. A name that none has is noted and skipped,
// since one policy often serves several workloads.
func (e *editor) containers(names ...string) ([]container, error) {
	fields, ok := podspec.Path(e.object.GroupVersionKind().GroupKind())
	if !ok {
		return nil, fmt.Errorf("a %s has no containers that flotilla knows of; use jsonpatch, or imagePath for an image", e.object.GetKind())
	}
	pod, err := podspec.Of(e.object)
	if err != nil {
		return nil, err
	}
	if pod == nil {
		pod = &corev1.PodSpec{}
	}
	var found []container
	collect := func(list string, all []corev1.Container) {
		for i, c := range all {
			if len(names) == 0 || slices.Contains(names, c.Name) {
				found = append(found, container{c, fmt.Sprintf("/%s/%s/%d", strings.Join(fields, "/"), list, i)})
			}
		}
	}
	collect("initContainers", pod.InitContainers)
	collect("containers", pod.Containers)
	for _, name := range names {
		if !slices.ContainsFunc(found, func(c container) bool { return c.Name == name }) {
			e.note("there is no container %q", name)
		}
	}
	return found, nil
}

// entrypoint edits a container's command or args.
func (e *editor) entrypoint(field string, o corev1alpha1.EntrypointOverrider) error {
	if o.Operator == appendItems && len(o.Value) == 0 {
		return errNoValue(appendItems)
	}
	containers, err := e.containers(o.ContainerName)
	if err != nil {
		return err
	}
	for _, c := range containers {
		before := c.Args
		if field == "command" {
			before = c.Command
		}
		after := o.Value
		switch o.Operator {
		case appendItems:
			after = slices.Concat(before, o.Value)
		case deleteItems:
			after = slices.DeleteFunc(slices.Clone(before), func(item string) bool { return slices.Contains(o.Value, item) })
		}
		if slices.Equal(before, after) {
			continue
		}
		if err := e.set(c.path+"/"+field, append([]string{}, after...)); err != nil {
			return err
		}
	}
	return nil
}

func (e *editor) envs(o corev1alpha1.EnvOverrider) error {
	if o.Operator == addIfAbsent && len(o.Value) == 0 {
		return errNoValue(addIfAbsent)
	}
	containers, err := e.containers(o.ContainerName)
	if err != nil {
		return err
	}
	for _, c := range containers {
		env, changed := append([]corev1.EnvVar{}, c.Env...), false
		for _, variable := range o.Value {
			named := func(v corev1.EnvVar) bool { return v.Name == variable.Name }
			present := slices.ContainsFunc(env, named)
			switch {
			case o.Operator == addIfAbsent:
				if !present {
					env, changed = append(env, variable), true
				}
			case o.Operator == deleteItems:
				env, changed = slices.DeleteFunc(env, named), changed || present
			case !present:
				e.note("container %q has no variable %s to overwrite; use addIfAbsent to add it", c.Name, variable.Name)
			default:
				// A name may be listed twice, and then the last one counts.
				for i := range env {
					if named(env[i]) {
						env[i], changed = variable, true
					}
				}
			}
		}
		if !changed {
			continue
		}
		if err := e.set(c.path+"/env", env); err != nil {
			return err
		}
	}
	return nil
}

func errNoValue(operator string) error {
	return fmt.Errorf("%s needs a value", operator)
}
