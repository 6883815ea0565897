package schedule

import (
	"cmp"
	"fmt"
	"slices"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// plugin is a built-in one, with a function for each point it serves, or a webhook.
type plugin struct {
	name    string
	filter  func(*workload, *member) verdict
	score   scorer
	pick    func(*selection)
	webhook Webhook
	weight  int64
}

// plugins are those of one profile, in order.
type plugins struct {
	filters, scorers, selectors []plugin
	// firstWebhook names the webhook that a decision calls first; "" if there is none.
	firstWebhook string
}

var builtIn = []plugin{
	{name: "APIResources", filter: filterAPIResources},
	{name: "ClusterAffinity", filter: filterAffinity, score: scoreAffinity},
	{name: "ClusterEvicted", filter: filterEvicted},
	{name: "ClusterReady", filter: filterReady},
	{name: "ClusterResourcesBalancedAllocation", score: eachMember(scoreBalanced)},
	{name: "ClusterResourcesFit", filter: filterResources},
	{name: "ClusterResourcesLeastAllocated", score: eachMember(scoreLeastAllocated)},
	{name: "ClusterResourcesMostAllocated", score: eachMember(scoreMostAllocated)},
	{name: "ClusterTerminating", filter: filterTerminating},
	{name: "KatalystResourcesExist", filter: filterKatalyst},
	{name: "MaxCluster", pick: (*selection).cutToMaxClusters},
	{name: "PlacementFilter", filter: filterPlacement},
	{name: "PrioritySort", pick: (*selection).sortByPriority},
	{name: "TaintToleration", filter: filterTaints, score: scoreTaints},
}

// PluginNames returns the names of the built-in plugins, sorted.
func PluginNames() []string {
	var names []string
	for _, p := range builtIn {
		names = append(names, p.name)
	}
	return names
}

// point is one stage of a decision as a profile configures it.
type point struct {
	name     string
	defaults []string
	set      corev1alpha1.PluginSet
	servedBy func(plugin) bool
}

func points(profile *corev1alpha1.SchedulingProfileSpec) [3]point {
	sets := cmp.Or(profile.Plugins, &corev1alpha1.Plugins{})
	return [3]point{{
		name: "filter", set: sets.Filter, servedBy: func(p plugin) bool { return p.filter != nil },
		defaults: []string{"APIResources", "TaintToleration", "PlacementFilter", "ClusterAffinity", "ClusterReady", "ClusterTerminating", "ClusterEvicted"},
	}, {
		name: "score", set: sets.Score, servedBy: func(p plugin) bool { return p.score != nil },
		defaults: []string{"TaintToleration", "ClusterResourcesBalancedAllocation", "ClusterResourcesLeastAllocated", "ClusterAffinity"},
	}, {
		name: "select", set: sets.Select, servedBy: func(p plugin) bool { return p.pick != nil },
		defaults: []string{"PrioritySort", "MaxCluster"},
	}}
}

func loadPlugins(profile *corev1alpha1.SchedulingProfile, webhooks map[string]Webhook) (plugins, error) {
	profile = cmp.Or(profile, &corev1alpha1.SchedulingProfile{})
	var p plugins
	lists := [3]*[]plugin{&p.filters, &p.scorers, &p.selectors}
	for i, point := range points(&profile.Spec) {
		for _, entry := range point.entries() {
			found := plugin{name: entry.Name, webhook: webhooks[entry.Name]}
			if at := slices.IndexFunc(builtIn, func(k plugin) bool { return k.name == entry.Name }); at >= 0 {
				found = builtIn[at]
				if !point.servedBy(found) {
					return p, fmt.Errorf("SchedulingProfile %s enables %s, which is not a %s plugin", profile.Name, entry.Name, point.name)
				}
			} else if found.webhook == nil {
				return p, fmt.Errorf("SchedulingProfile %s enables the unknown plugin %q: correct the name, or create a SchedulerPluginWebhookConfiguration of that name", profile.Name, entry.Name)
			}
			found.weight = min(cmp.Or(entry.Weight, entry.Wait, 1), maxPluginWeight)
			if found.webhook != nil {
				p.firstWebhook = cmp.Or(p.firstWebhook, found.name)
			}
			*lists[i] = append(*lists[i], found)
		}
	}
	return p, nil
}

// maxPluginWeight keeps the sum of scores within an int64.
const maxPluginWeight = 1 << 40

// entries are the defaults that are not disabled, then the enabled plugins.
// Enabling a default keeps its place, which is how to give it a weight.
func (p point) entries() []corev1alpha1.Plugin {
	var entries []corev1alpha1.Plugin
	for _, name := range p.defaults {
		disabled := func(d corev1alpha1.Plugin) bool { return d.Name == name || d.Name == "*" }
		if !slices.ContainsFunc(p.set.Disabled, disabled) {
			entries = append(entries, corev1alpha1.Plugin{Name: name})
		}
	}
	for _, enabled := range p.set.Enabled {
		if at := slices.IndexFunc(entries, func(e corev1alpha1.Plugin) bool { return e.Name == enabled.Name }); at >= 0 {
			entries[at] = enabled
		} else {
			entries = append(entries, enabled)
		}
	}
	return entries
}
