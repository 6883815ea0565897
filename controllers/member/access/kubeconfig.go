package access

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// ReadKubeconfig reads one context of one file as kubectl would, with the
// certificates that it refers to. No context means the current or only one.
func ReadKubeconfig(path, context string) (*rest.Config, error) {
	// Unlike kubectl's loading rules, this falls back on nothing if the file is empty.
	file, err := clientcmd.LoadFromFile(path)
	if unreadable := (*fs.PathError)(nil); errors.As(err, &unreadable) {
		return nil, fmt.Errorf("cannot read kubeconfig %s: %w", path, unreadable.Err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not a kubeconfig: %w", path, err)
	}
	if err := clientcmd.ResolveLocalPaths(file); err != nil {
		return nil, err
	}

	names := slices.Sorted(maps.Keys(file.Contexts))
	if context == "" {
		context = file.CurrentContext
	}
	if context == "" && len(names) == 1 {
		context = names[0]
	}
	switch {
	case len(names) == 0:
		return nil, fmt.Errorf("kubeconfig %s has no contexts", path)
	case context == "":
		return nil, fmt.Errorf("kubeconfig %s has no current context: choose one of %s with --member-context", path, strings.Join(names, ", "))
	case file.Contexts[context] == nil:
		return nil, fmt.Errorf("kubeconfig %s has no context %q: it has %s", path, context, strings.Join(names, ", "))
	}

	config, err := clientcmd.NewNonInteractiveClientConfig(*file, context, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err == nil {
		err = rest.LoadTLSFiles(config)
	}
	if err != nil {
		return nil, fmt.Errorf("context %q of kubeconfig %s cannot be used: %w", context, path, err)
	}
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	return config, nil
}

// CheckAdministrator says, with the way out, why the cluster at address cannot be joined with this client.
func CheckAdministrator(ctx context.Context, kube kubernetes.Interface, address string) error {
	review, err := kube.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "*", Group: "*", Resource: "*"}},
	}, metav1.CreateOptions{})
	var request *url.Error
	switch {
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the cluster at %s rejects the credentials (Unauthorized). Check that kubectl works with the same kubeconfig", address)
	case apierrors.IsForbidden(err), err == nil && !review.Status.Allowed:
		return fmt.Errorf("the credentials for the cluster at %s are not an administrator's. Joining needs the rights of cluster-admin", address)
	case errors.As(err, &request):
		return fmt.Errorf("cannot reach the cluster at %s: %w. Check that kubectl works with the same kubeconfig", address, request.Err)
	case err != nil:
		return fmt.Errorf("%s does not answer like a Kubernetes API server: %w", address, err)
	}
	return nil
}
