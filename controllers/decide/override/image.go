package override

import (
	"fmt"
	"strings"

	"github.com/distribution/reference"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

func (e *editor) image(o corev1alpha1.ImageOverrider) error {
	paths := []string{o.ImagePath}
	if o.ImagePath == "" {
		containers, err := e.containers(o.ContainerNames...)
		if err != nil {
			return err
		}
		paths = nil
		for _, c := range containers {
			paths = append(paths, c.path+"/image")
		}
	}
	for _, path := range paths {
		path = "/" + strings.TrimPrefix(path, "/")
		before, ok := lookup(e.object.Object, path).(string)
		if !ok {
			return fmt.Errorf("the object has no image at %s", path)
		}
		img := parseImage(before)
		for _, operation := range o.Operations {
			if err := img.edit(operation); err != nil {
				return err
			}
		}
		if img.repository == "" {
			return fmt.Errorf("image %s would have no repository", before)
		}
		if after := img.String(); after != before {
			if err := e.set(path, after); err != nil {
				return err
			}
		}
	}
	return nil
}

// image is [registry/]repository[:tag][@digest]. No part has a default, so
// that an edit changes only what it names.
type image struct {
	registry, repository, tag, digest string
}

func parseImage(text string) image {
	var img image
	text, img.digest, _ = strings.Cut(text, "@")
	if first, rest, ok := strings.Cut(text, "/"); ok && (strings.ContainsAny(first, ".:") || first == "localhost") {
		img.registry, text = first, rest
	}
	img.repository, img.tag, _ = strings.Cut(text, ":")
	return img
}

func (img *image) String() string {
	text := img.repository
	if img.registry != "" {
		text = img.registry + "/" + text
	}
	if img.tag != "" {
		text += ":" + img.tag
	}
	if img.digest != "" {
		text += "@" + img.digest
	}
	return text
}

func (img *image) edit(o corev1alpha1.Operation) error {
	part, ok := map[string]*string{"Registry": &img.registry, "Repository": &img.repository, "Tag": &img.tag, "Digest": &img.digest}[o.ImageComponent]
	if !ok {
		return fmt.Errorf("imageComponent %q must be Registry, Repository, Tag or Digest", o.ImageComponent)
	}
	if err := checkImageValue(o); err != nil {
		return err
	}
	switch {
	case o.Operator == deleteItems:
		*part = ""
	case o.Operator != addIfAbsent || *part == "":
		*part = o.Value
	}
	return nil
}

func checkImageValue(o corev1alpha1.Operation) error {
	switch {
	case o.Operator == addIfAbsent && o.Value == "":
		return errNoValue(addIfAbsent)
	case o.Operator == deleteItems || o.Value == "":
	case o.ImageComponent == "Tag" && reference.TagRegexp.FindString(o.Value) != o.Value:
		return fmt.Errorf("%q is not a tag: use up to 128 letters, digits, dots, dashes and underscores", o.Value)
	case o.ImageComponent == "Digest" && reference.DigestRegexp.FindString(o.Value) != o.Value:
		return fmt.Errorf("%q is not a digest: write the algorithm, a colon and the hash in hexadecimal", o.Value)
	}
	return nil
}
