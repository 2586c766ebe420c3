package lab

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Resources of Kube-OVN and MetalLB, for Lab.Dynamic.
var (
	SwitchLBRules     = kubeOVNResource("switch-lb-rules")
	RouterLBRules     = kubeOVNResource("router-lb-rules")
	OvnEips           = kubeOVNResource("ovn-eips")
	Subnets           = kubeOVNResource("subnets")
	Vlans             = kubeOVNResource("vlans")
	ProviderNetworks  = kubeOVNResource("provider-networks")
	Vpcs              = kubeOVNResource("vpcs")
	Vips              = kubeOVNResource("vips")
	IPs               = kubeOVNResource("ips")
	ServiceL2Statuses = metalLBResource("servicel2statuses")
)

func kubeOVNResource(plural string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "kubeovn.io", Version: "v1", Resource: plural}
}

func metalLBResource(plural string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "metallb.io", Version: "v1beta1", Resource: plural}
}

// crd is as much of a definition as a client can tell from the real one.
type crd struct {
	kind, singular, short string
	resource              schema.GroupVersionResource
	namespaced            bool
	statusSubresource     bool
}

var crds = []crd{
	{kind: "SwitchLBRule", singular: "switch-lb-rule", short: "slr", resource: SwitchLBRules, statusSubresource: true},
	{kind: "RouterLBRule", singular: "router-lb-rule", short: "rlr", resource: RouterLBRules, statusSubresource: true},
	{kind: "OvnEip", singular: "ovn-eip", short: "oeip", resource: OvnEips, statusSubresource: true},
	{kind: "OvnFip", singular: "ovn-fip", short: "ofip", resource: kubeOVNResource("ovn-fips"), statusSubresource: true},
	{kind: "OvnDnatRule", singular: "ovn-dnat-rule", short: "odnat", resource: kubeOVNResource("ovn-dnat-rules"), statusSubresource: true},
	{kind: "VpcDns", singular: "vpc-dns", short: "vpc-dns", resource: kubeOVNResource("vpc-dnses"), statusSubresource: true},
	{kind: "Subnet", resource: Subnets, statusSubresource: true},
	{kind: "Vlan", resource: Vlans, statusSubresource: true},
	{kind: "ProviderNetwork", singular: "provider-network", short: "pn", resource: ProviderNetworks, statusSubresource: true},
	{kind: "Vpc", resource: Vpcs, statusSubresource: true},
	{kind: "Vip", resource: Vips},
	{kind: "IP", resource: IPs},
	{kind: "ServiceL2Status", resource: ServiceL2Statuses, namespaced: true, statusSubresource: true},
	{kind: "IPAddressPool", resource: metalLBResource("ipaddresspools"), namespaced: true},
	{kind: "BGPAdvertisement", resource: metalLBResource("bgpadvertisements"), namespaced: true},
	{kind: "L2Advertisement", resource: metalLBResource("l2advertisements"), namespaced: true},
}

// AllCRDs lists the kinds that the lab can define.
func AllCRDs() []string {
	var kinds []string
	for _, c := range crds {
		kinds = append(kinds, c.kind)
	}
	return kinds
}

func (l *Lab) installChosenCRDs() error {
	return l.InstallCRDs(slices.DeleteFunc(AllCRDs(), func(kind string) bool {
		return slices.Contains(l.options.WithoutCRDs, kind)
	})...)
}

// InstallCRDs defines kinds that Options.WithoutCRDs left out, and waits until they are served.
// Objects that the lab would have made of them earlier are not made up for.
func (l *Lab) InstallCRDs(kinds ...string) error {
	ctx, cancel := l.bounded()
	defer cancel()
	definitions := l.Dynamic.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	var chosen []crd
	for _, kind := range kinds {
		c, found := findCRD(kind)
		if !found {
			return fmt.Errorf("the lab has no CRD of kind %s", kind)
		}
		definition := c.definition(!l.options.NoRuleConditions).unstructured()
		if _, err := definitions.Apply(ctx, definition.GetName(), definition, metav1.ApplyOptions{FieldManager: labManager}); err != nil {
			return fmt.Errorf("defining %s: %w", kind, err)
		}
		chosen = append(chosen, c)
	}
	for _, c := range chosen {
		if _, err := l.mapping(c.resource.GroupVersion().WithKind(c.kind)); err != nil {
			return err
		}
		l.mu.Lock()
		l.crds[c.kind] = true
		l.mu.Unlock()
	}
	return nil
}

func findCRD(kind string) (crd, bool) {
	i := slices.IndexFunc(crds, func(c crd) bool { return c.kind == kind })
	if i < 0 {
		return crd{}, false
	}
	return crds[i], true
}

func (l *Lab) hasCRD(kind string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.crds[kind]
}

func (c crd) definition(ruleConditions bool) fields {
	names := fields{"kind": c.kind, "plural": c.resource.Resource, "singular": strings.ToLower(c.kind)}
	if c.singular != "" {
		names["singular"], names["shortNames"] = c.singular, []string{c.short}
	}
	scope := "Cluster"
	if c.namespaced {
		scope = "Namespaced"
	}
	spec, status := anyObject(), anyObject()
	switch c.resource {
	case SwitchLBRules:
		spec, status = ruleSchema(ruleConditions, "vip")
	case RouterLBRules:
		spec, status = ruleSchema(true, "ovnEip", "vpc")
	}
	version := fields{
		"name": c.resource.Version, "served": true, "storage": true,
		"schema": fields{"openAPIV3Schema": objectOf(fields{"spec": spec, "status": status})},
	}
	if c.statusSubresource {
		version["subresources"] = fields{"status": fields{}}
	}
	return fields{
		"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
		"metadata": map[string]any{"name": c.resource.GroupResource().String()},
		"spec":     fields{"group": c.resource.Group, "scope": scope, "names": names, "versions": []fields{version}},
	}
}

// ruleSchema is exact, because what the server prunes from a rule matters. Like Kube-OVN's, it checks only types.
func ruleSchema(conditions bool, ownFields ...string) (spec, status fields) {
	text, number := fields{"type": "string"}, fields{"type": "integer", "format": "int32"}
	specFields := fields{
		"namespace": text, "sessionAffinity": text,
		"selector": listOf(text), "endpoints": listOf(text),
		"ports": listOf(objectOf(fields{"name": text, "port": number, "targetPort": number, "protocol": text})),
	}
	for _, name := range ownFields {
		specFields[name] = text
	}
	statusFields := fields{"ports": text, "service": text}
	if conditions {
		when := fields{"type": "string", "format": "date-time"}
		statusFields["conditions"] = listOf(objectOf(fields{
			"type": text, "status": text, "reason": text, "message": text,
			"observedGeneration": fields{"type": "integer", "format": "int64"},
			"lastUpdateTime":     when, "lastTransitionTime": when,
		}))
	}
	return objectOf(specFields), objectOf(statusFields)
}

func anyObject() fields {
	return fields{"type": "object", "x-kubernetes-preserve-unknown-fields": true}
}
func objectOf(properties fields) fields { return fields{"type": "object", "properties": properties} }
func listOf(items fields) fields        { return fields{"type": "array", "items": items} }
