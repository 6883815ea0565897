package view

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// exposure is a Service, with the details that its explanation needs.
type exposure struct {
	Service
	problems   []Problem
	conditions []metav1.Condition
	backends   []string // the Services behind it
}

func (s *state) exposures() []exposure {
	var all []exposure
	for _, service := range s.MultiClusterServices {
		all = append(all, s.multiClusterService(service))
	}
	for _, ingress := range s.Ingresses {
		all = append(all, s.ingress(ingress))
	}
	for _, x := range s.exports {
		all = append(all, s.withHealth(exposure{Service: x}))
	}
	slices.SortFunc(all, func(a, b exposure) int { return a.compare(b.Ref) })
	return all
}

// membersAmong returns the members that names lists, or all members if it is empty.
func (s *state) membersAmong(names []string) []string {
	return slices.DeleteFunc(s.MemberNames(), func(name string) bool { return len(names) > 0 && !slices.Contains(names, name) })
}

func (s *state) multiClusterService(stored *networkingv1alpha1.MultiClusterService) exposure {
	e := exposure{conditions: stored.Status.Conditions, backends: []string{stored.Name}, Service: Service{
		Ref: refTo(serviceKind, stored.Namespace, stored.Name), Type: string(networkingv1alpha1.ExposureTypeCrossCluster),
		Providers: s.membersAmong(stored.Spec.Providers()), Consumers: s.membersAmong(stored.Spec.Consumers()),
	}}
	if stored.Spec.Has(networkingv1alpha1.ExposureTypeLoadBalancer) {
		e.Type, e.Consumers = string(networkingv1alpha1.ExposureTypeLoadBalancer), []string{}
	}
	for _, address := range stored.Status.LoadBalancer.Ingress {
		for _, port := range address.Ports {
			if port.Error == nil {
				e.Addresses = append(e.Addresses, net.JoinHostPort(cmp.Or(address.IP, address.Hostname), strconv.Itoa(int(port.Port))))
			}
		}
	}
	return s.withHealth(e)
}

func (s *state) ingress(stored *networkingv1alpha1.MultiClusterIngress) exposure {
	e := exposure{conditions: stored.Status.Conditions, Service: Service{
		Ref: refTo(ingressKind, stored.Namespace, stored.Name), Type: "Ingress", Consumers: []string{}, Blocked: stored.Status.TrafficBlockClusters,
	}}
	providers := sets.New[string]()
	for _, location := range stored.Status.ServiceLocations {
		providers.Insert(location.Clusters...)
		e.backends = append(e.backends, location.Name)
	}
	e.Providers = sets.List(providers)
	for _, rule := range stored.Spec.Rules {
		if rule.Host != "" && !slices.Contains(e.Hosts, rule.Host) {
			e.Hosts = append(e.Hosts, rule.Host)
		}
	}
	for _, address := range stored.Status.LoadBalancer.Ingress {
		for _, port := range address.Ports {
			e.Addresses = append(e.Addresses, net.JoinHostPort(cmp.Or(address.IP, address.Hostname), strconv.Itoa(int(port.Port))))
		}
	}
	return s.withHealth(e)
}

func (s *state) withHealth(e exposure) exposure {
	known := e.Type == "Export"
	for _, c := range e.conditions {
		known = known || c.Status != metav1.ConditionUnknown
		if c.Status == metav1.ConditionFalse && c.Reason != string(corev1alpha1.WaitingForResume) {
			e.problems = append(e.problems, Problem{Warning, e.Ref, "", c.Reason, c.Message})
		}
	}
	switch {
	case !known:
		e.Health = Unknown
	case !slices.ContainsFunc(e.Providers, s.isReady):
		e.Health = Failed
	case len(e.problems) > 0 || slices.ContainsFunc(e.Providers, func(member string) bool { return !s.isReady(member) }):
		e.Health = Degraded
	default:
		e.Health = Healthy
	}
	return e
}

func (s *state) explainExposure(x exposure) *Explanation {
	e := &Explanation{Health: x.Health, Problems: x.problems}
	serving := plural(len(x.Providers)-len(x.Blocked), "member")
	switch {
	case x.Type == string(networkingv1alpha1.ExposureTypeCrossCluster):
		e.Summary = fmt.Sprintf("Service %s is offered from %s to %s.", x.Name, serving, plural(len(x.Consumers), "member"))
	case len(x.Addresses) > 0:
		e.Summary = fmt.Sprintf("The gateway at %s sends its traffic to %s.", shortList(x.Addresses), serving)
	default:
		e.Summary = "The gateway does not serve it."
	}

	for _, m := range s.Clusters {
		v := Verdict{Member: m.Name, Chosen: true}
		provides, consumes := slices.Contains(x.Providers, m.Name), slices.Contains(x.Consumers, m.Name)
		switch {
		case slices.Contains(x.Blocked, m.Name):
			v.Chosen, v.Reason, v.Why = false, "Blocked", "gets no traffic: drained"
			if !m.IsReady() {
				v.Why = "gets no traffic: not ready"
			}
		case provides && consumes:
			v.Reason, v.Why = "ProviderAndConsumer", "provides and consumes"
		case provides:
			v.Reason, v.Why = "Provider", "provides"
		case consumes:
			v.Reason, v.Why = "Consumer", "consumes"
		case x.groupKind() == ingressKind:
			v.Chosen, v.Reason, v.Why = false, "NoBackend", "skipped: none of its Services is placed there"
		default:
			v.Chosen, v.Reason, v.Why = false, "NotNamed", "skipped: not named in its spec"
		}
		if v.Chosen && !m.IsReady() {
			v.Stale, v.Why = true, v.Why+", but is not ready"
		}
		e.Members = append(e.Members, v)
	}
	var conditions []string
	for _, c := range x.conditions {
		if c.Status != metav1.ConditionFalse {
			conditions = append(conditions, fmt.Sprintf("%s=%s: %s", c.Type, c.Status, c.Message))
		}
	}
	e.note("Hosts", x.Hosts...)
	e.note("Conditions", conditions...)
	if len(x.backends) > 0 {
		e.next("To see why its Service is where it is:", refTo(resource.ServiceKind, x.Namespace, x.backends[0]).ExplainCommand())
	} else {
		e.next("To see its rules:", x.kubectl("get", "-o", "yaml"))
	}
	return e
}
