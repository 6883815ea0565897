package embed_test

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/api/client/clientset/versioned"
	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// A hub with two members, read with the generated clientset.
func Example() {
	ctx := context.Background()
	hub, err := embed.Start(ctx, embed.Options{Sandboxes: 2})
	check(err)
	defer hub.Close()

	members, err := versioned.NewForConfigOrDie(hub.RESTConfig()).CoreV1alpha1().FederatedClusters().List(ctx, metav1.ListOptions{})
	check(err)
	for _, member := range members.Items {
		fmt.Println(member.Name, "ready:", member.IsReady())
	}
	// Output:
	// member-1 ready: true
	// member-2 ready: true
}

// A ConfigMap goes to the members in one region, and is read back from one.
func ExampleHub_WaitDelivered() {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	hub, err := embed.Start(ctx, embed.Options{})
	check(err)
	defer hub.Close()
	check(hub.AddSandbox(ctx, "oslo", map[string]string{"region": "eu"}))

	c, err := client.New(hub.RESTConfig(), client.Options{Scheme: embed.Scheme()})
	check(err)
	check(c.Create(ctx, &corev1alpha1.PropagationPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "europe"},
		Spec: corev1alpha1.PropagationPolicySpec{
			SchedulingMode:  corev1alpha1.SchedulingModeDuplicate,
			ClusterSelector: map[string]string{"region": "eu"},
		},
	}))
	settings := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "default", Name: "settings",
			Labels: map[string]string{corev1alpha1.PropagationPolicyNameLabel: "europe"},
		},
		Data: map[string]string{"currency": "NOK"},
	}
	check(c.Create(ctx, settings))
	check(hub.WaitDelivered(ctx, settings))

	oslo, err := hub.MemberRESTConfig("oslo")
	check(err)
	copied, err := kubernetes.NewForConfigOrDie(oslo).CoreV1().ConfigMaps("default").Get(ctx, "settings", metav1.GetOptions{})
	check(err)
	fmt.Println(copied.Data["currency"])
	// Output: NOK
}

// A member goes away and comes back.
func ExampleHub_StopSandbox() {
	ctx := context.Background()
	hub, err := embed.Start(ctx, embed.Options{Sandboxes: 1})
	check(err)
	defer hub.Close()
	config, err := hub.MemberRESTConfig("member-1")
	check(err)
	member := kubernetes.NewForConfigOrDie(config)

	check(hub.StopSandbox(ctx, "member-1"))
	_, err = member.Discovery().ServerVersion()
	fmt.Println("answers while stopped:", err == nil)

	check(hub.ResumeSandbox(ctx, "member-1"))
	_, err = member.Discovery().ServerVersion()
	fmt.Println("answers once resumed:", err == nil)
	// Output:
	// answers while stopped: false
	// answers once resumed: true
}
