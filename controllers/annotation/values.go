package annotation

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// decodeJSON refuses null and unknown fields, either of which would read as "no restriction".
func decodeJSON[T any](text string) (value T, err error) {
	switch strings.TrimSpace(text) {
	case "":
		return value, errors.New("it is empty")
	case "null":
		return value, errors.New("it is null")
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&value)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return value, fmt.Errorf("it has an unexpected JSON %s at offset %d", mismatch.Value, mismatch.Offset)
	}
	if err != nil {
		if field, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
			return value, errors.New("it has the unknown field " + field)
		}
		return value, fmt.Errorf("it is not JSON (%w)", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return value, errors.New("it goes on after the end of the JSON")
	}
	return value, nil
}

// ParseBoolean reads true or false.
func ParseBoolean(text string) (bool, error) {
	value, readable := corev1alpha1.ParseBoolean(text)
	if !readable {
		return false, errors.New("it must be true or false")
	}
	return value, nil
}

// FollowerKinds are the built-in kinds that the followers annotation may name.
var FollowerKinds = []schema.GroupKind{
	resource.ConfigMapKind, resource.SecretKind, resource.PVCKind, resource.ServiceAccountKind, resource.ServiceKind, resource.IngressKind, resource.AutoscalerKind,
}

// ParseFollowers reads the followers annotation. The references have no namespace.
func ParseFollowers(text string) ([]resource.Ref, error) {
	listed, err := decodeJSON[[]struct{ Group, Kind, Name string }](text)
	if err != nil {
		return nil, err
	}
	var refs []resource.Ref
	for _, entry := range listed {
		kind := schema.GroupKind{Group: entry.Group, Kind: entry.Kind}
		// A custom kind may be an autoscaler, which only its type config tells.
		custom := resource.IsCustom(kind)
		switch {
		case entry.Kind == "" || entry.Name == "":
			return nil, errors.New("each entry needs a kind and a name")
		case strings.Contains(entry.Name, "/"):
			return nil, fmt.Errorf("%q is not a name; followers are in their leader's namespace", entry.Name)
		case !custom && !slices.Contains(FollowerKinds, kind):
			return nil, cannotFollow(kind)
		}
		refs = append(refs, resource.Ref{GroupKind: kind, Name: entry.Name})
	}
	return refs, nil
}

func cannotFollow(kind schema.GroupKind) error {
	var names []string
	for _, follower := range FollowerKinds {
		names = append(names, follower.Kind)
	}
	if i := slices.Index(names, message.Nearest(kind.Kind, names)); i >= 0 {
		return fmt.Errorf(`kind %s cannot follow; write "group":%q,"kind":%q`, kind, FollowerKinds[i].Group, names[i])
	}
	return fmt.Errorf("kind %s cannot follow, and needs a policy label of its own", kind)
}

// ParseClustersToAdopt reads the clusters-to-adopt annotation, and returns whether it covers a member.
func ParseClustersToAdopt(text string) (func(member string) bool, error) {
	adopt, err := decodeJSON[struct {
		Clusters []string
		Regexp   string
	}](text)
	if err != nil {
		return nil, err
	}
	pattern, err := regexp.Compile(adopt.Regexp)
	if err != nil {
		return nil, err
	}
	return func(member string) bool {
		return slices.Contains(adopt.Clusters, member) || (adopt.Regexp != "" && pattern.MatchString(member))
	}, nil
}

// Forever is the run time of a simulated pod that never ends.
const Forever = time.Duration(-1)

// ParseRunFor reads how long a simulated pod runs.
func ParseRunFor(text string) (time.Duration, error) {
	if text == "forever" {
		return Forever, nil
	}
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		return 0, errors.New(`it must be a duration such as "30s", or "forever"`)
	}
	return duration, nil
}

// ParseExitCode reads how a simulated pod ends.
func ParseExitCode(text string) (int32, error) {
	code, err := strconv.ParseUint(text, 10, 8)
	if err != nil {
		return 0, errors.New("it must be a number from 0 to 255")
	}
	return int32(code), nil
}
