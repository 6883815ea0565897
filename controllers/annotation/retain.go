package annotation

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// ParseRetainFields reads the retain-fields annotation, and returns its paths sorted.
// Beside an error it returns those that can be read, so that one mistake does not hand the other fields back to the hub.
func ParseRetainFields(text string) (paths []string, err error) {
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("it is empty; remove it to leave no field to the members")
	}
	for entry := range strings.SplitSeq(text, ",") {
		path := strings.TrimSpace(entry)
		if fault := CheckRetainedPath(path); fault != nil {
			err = cmp.Or(err, fault)
		} else {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths), err
}

var (
	topField = regexp.MustCompile(`^[A-Za-z_][\w-]*$`)
	// hubMark matches the keys by which the hub knows its copies.
	hubMark = regexp.MustCompile(`^(kubeadmiral\.io|flotilla\.sh)/`)
)

// CheckRetainedPath says why a path cannot be one of retain-fields, if that is so.
func CheckRetainedPath(path string) error {
	top, rest, _ := strings.Cut(path, ".")
	// A data key such as .dockerconfigjson may begin or end with a dot.
	isDataKey := (top == "data" || top == "binaryData") && rest != ""
	switch {
	case path == "":
		return errors.New("it has a comma with no path beside it")
	case strings.ContainsAny(path[:1], `["'`):
		return errors.New("it must be paths with commas between, without brackets or quotes")
	case strings.ContainsFunc(path, unicode.IsSpace) || strings.Contains(path, ";"):
		return fmt.Errorf("%q is not one path; put commas between paths", path)
	case strings.ContainsAny(path, "[]"):
		return fmt.Errorf("%q has brackets; name a list's entry by its name, as in containers.app.image", path)
	case strings.Contains(path, "*"):
		return fmt.Errorf("%q has a wildcard; a path covers all that is below it", path)
	case strings.Contains(path, `\`):
		return fmt.Errorf("%q has a backslash; a dot in a key needs none", path)
	case !topField.MatchString(top) || (!isDataKey && slices.Contains(strings.Split(path, "."), "")):
		return fmt.Errorf("%q is not field names joined by dots", path)
	case top == "apiVersion" || top == "kind":
		return fmt.Errorf("%s cannot be left to a member", top)
	case top == "stringData":
		return fmt.Errorf("stringData is never stored; write %q", "data"+strings.TrimPrefix(path, top))
	case top == "metadata":
		return checkMetadataPath(rest)
	}
	return nil
}

func checkMetadataPath(path string) error {
	field, key, _ := strings.Cut(path, ".")
	switch hasKeys := field == "labels" || field == "annotations"; {
	case hasKeys && hubMark.MatchString(key):
		return fmt.Errorf("%s is the hub's own mark, and cannot be left to a member", key)
	case hasKeys && key != "":
		return nil
	}
	return errors.New("of metadata it can name only one label or annotation, as in metadata.labels.team")
}
