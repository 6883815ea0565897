// Package adopt makes the objects that members have already the copies of a namespace's sources.
//
// It only puts the hub's marks on each object, through the hub's proxy, and the hub then treats the object as
// any copy. No order is stored, so nothing that turns up later is taken over, and an interrupted run can be repeated.
package adopt

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/hubclient"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/snapshot"
)

const (
	objectsAtOnce = 8
	fieldsNamed   = 4
)

// Options say what to adopt.
type Options struct {
	Namespace string
	// Member is empty for all.
	Member string
	// FromHub is the ID of another hub whose copies may be taken.
	FromHub string
	DryRun  bool
	// Timeout bounds each wait for the hub, and the requests about one object.
	Timeout time.Duration
}

// Result is what became of one object.
type Result string

// An object is OptedOut if its label says so, and Unconfirmed if it has the hub's marks but the hub has not delivered it.
const (
	Adopted     Result = "Adopted"
	WouldAdopt  Result = "WouldAdopt"
	OptedOut    Result = "OptedOut"
	NotAdopted  Result = "NotAdopted"
	Unconfirmed Result = "Unconfirmed"
)

// Item is one object in one member.
type Item struct {
	// Member is empty for a source that is placed in none.
	Member string `json:"member,omitempty"`
	// Object is kind/name.
	Object  string `json:"object"`
	Result  Result `json:"result"`
	Message string `json:"message,omitempty"`

	ref resource.Ref
}

// Report is how an adoption ended. It leaves out what was the hub's already.
type Report struct {
	Namespace string `json:"namespace"`
	DryRun    bool   `json:"dryRun,omitempty"`
	Items     []Item `json:"items"`
}

// Count is the number of items with a result.
func (r Report) Count(result Result) (count int) {
	for _, item := range r.Items {
		if item.Result == result {
			count++
		}
	}
	return count
}

func newItem(member string, ref resource.Ref, result Result, text string) Item {
	return Item{Member: member, Object: ref.KindName(), Result: result, Message: text, ref: ref}
}

// Run adopts what it can, and returns when the hub has delivered that. What cannot be adopted is an item, not an error.
func Run(ctx context.Context, hub *hubclient.Client, options Options) (Report, error) {
	// 1. Wait until the hub has tried every object, which may have been applied a moment ago.
	contents, undecided, err := awaitDecisions(ctx, hub, options)
	if err != nil {
		return Report{}, err
	}
	report := Report{Namespace: options.Namespace, DryRun: options.DryRun, Items: append([]Item{}, undecided...)}

	// 2. Take over the counterpart of each one that is not delivered.
	deliveries := undelivered(contents, options)
	members := map[string]dynamic.Interface{}
	for _, member := range contents.Clusters {
		if members[member.Name], err = dynamic.NewForConfig(hub.MemberConfig(member.Name)); err != nil {
			return Report{}, err
		}
	}
	items := make([]Item, len(deliveries))
	var work errgroup.Group
	work.SetLimit(objectsAtOnce)
	for i, delivery := range deliveries {
		work.Go(func() error {
			if revision := earlierRevision(contents, delivery); revision > 0 {
				text := fmt.Sprintf("The member is to hold revision %d, which is not the hub's version. Adopt it once the latest revision has reached the member.", revision)
				items[i] = newItem(delivery.Member, resource.SourceRef(delivery.Federated), NotAdopted, text)
				return nil
			}
			items[i] = adoptIn(ctx, members[delivery.Member], contents.Member(delivery.Member), delivery, options)
			return ctx.Err()
		})
	}
	if err := work.Wait(); err != nil {
		return Report{}, err
	}
	report.Items = append(report.Items, slices.DeleteFunc(items, func(item Item) bool { return item.Result == "" })...)
	slices.SortFunc(report.Items, func(a, b Item) int { return cmp.Or(cmp.Compare(a.Member, b.Member), cmp.Compare(a.Object, b.Object)) })

	// 3. Wait until the hub has made them its copies.
	return report, confirm(ctx, hub, report.Items, options)
}

// undelivered returns each object with each member that it is placed in and is not known to have its copy.
func undelivered(contents *snapshot.Contents, options Options) (deliveries []decide.Delivery) {
	for ref, federated := range contents.Objects {
		config := contents.Type(ref.GroupKind)
		if ref.Namespace != options.Namespace || config == nil {
			continue
		}
		for member := range resource.Placed(federated.GetSpec()) {
			asked := options.Member == "" || options.Member == member
			waitsWithCopy := health.Delivery(federated, member).Revision > 0
			if asked && contents.Member(member) != nil && health.Delivered(federated, member) != nil && !waitsWithCopy {
				deliveries = append(deliveries, decide.Delivery{Federated: federated, Type: config, Member: member, HubID: contents.HubID()})
			}
		}
	}
	return deliveries
}

// adoptIn takes over one object. The result is empty if the member has none, or the hub's own.
func adoptIn(ctx context.Context, remote dynamic.Interface, member *corev1alpha1.FederatedCluster, delivery decide.Delivery, options Options) Item {
	ref := resource.SourceRef(delivery.Federated)
	switch {
	case member.DeletionTimestamp != nil:
		return newItem(member.Name, ref, NotAdopted, "The member is being unjoined.")
	case member.IsPaused():
		return newItem(member.Name, ref, NotAdopted, fmt.Sprintf(`The member is paused. Run "flotilla resume %s" first.`, member.Name))
	case !member.IsReady():
		return newItem(member.Name, ref, NotAdopted, "The member is not ready.")
	}
	ctx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	objects := remote.Resource(delivery.Type.GVR().GroupResource().WithVersion(delivery.Version())).Namespace(ref.Namespace)
	item := newItem(member.Name, ref, "", "")
	// Both writes name the version that was examined, so an edit in between is examined too.
	err := retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		item.Result, item.Message, err = takeOver(ctx, objects, delivery, options)
		return err
	})
	if client.IgnoreNotFound(err) != nil {
		item.Result, item.Message = NotAdopted, err.Error()
	}
	return item
}

func takeOver(ctx context.Context, objects dynamic.ResourceInterface, delivery decide.Delivery, options Options) (Result, string, error) {
	live, err := objects.Get(ctx, resource.SourceRef(delivery.Federated).Name, metav1.GetOptions{})
	if err != nil || delivery.Owns(live) {
		return "", "", err
	}
	if result, why := refusal(delivery, live, options.FromHub); result != "" {
		return result, why, nil
	}
	delivery.MarkAdopted(live)
	wanted, err := delivery.Copy(live)
	if err != nil {
		return "", "", err
	}
	// Only the member knows what its defaults and webhooks make of the hub's version, and which fields cannot change.
	next, err := objects.Update(ctx, wanted, metav1.UpdateOptions{FieldManager: resource.FieldManager, DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return "", "", fmt.Errorf("the member refuses the hub's version: %w", err)
	}
	if harm := disruption(delivery.Type, live, next); harm != "" {
		return NotAdopted, harm, nil
	}
	var note string
	if changed := changedFields(live, next); len(changed) > 0 {
		note = fmt.Sprintf("The hub's version changes %s.", message.List(changed, ", ", fieldsNamed))
	}
	if options.DryRun {
		return WouldAdopt, note, nil
	}
	if _, err := objects.Update(ctx, live, metav1.UpdateOptions{FieldManager: resource.FieldManager}); err != nil {
		return "", "", err
	}
	return Adopted, note, nil
}
