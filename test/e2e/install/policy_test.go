package install_test

import (
	"context"
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// variants each replace some fields of a good rule's spec. The controller's own reader says which are good.
var variants = []string{
	`vip: " 203.0.113.9 "`, `vip: "2001:DB8:113::9"`, `vip: "2001:db8:113::9 , 203.0.113.9"`, `vip: "::ffff:203.0.113.9"`, `vip: "::FFFF:cb00:7109"`,
	`vip: "0:0:0:0:0:ffff:cb00:7109"`, `vip: "0::ffff:203.0.113.9,2001:db8:113::9"`, `vip: 169.254.1.1`, `vip: "fe80::1"`, `vip: 240.0.0.1`, `vip: "\t203.0.113.9\n"`,
	`vip: null`, `vip: ""`, `vip: nonsense`, `vip: 203.0.113.9/32`, `vip: "203.0.113.9:80"`, `vip: 203.0.113.09`, `vip: "203.0.113.9,"`, `vip: "[2001:db8::1]"`,
	`vip: "203.0.113.9,203.0.113.10"`, `vip: "203.0.113.9,2001:db8::1,2001:db8::2"`, `vip: 0.0.0.0`, `vip: 127.0.0.1`, `vip: 224.0.0.1`,
	`vip: 255.255.255.255`, `vip: "::1"`, `vip: "ff02::1"`, `vip: "fe80::1%eth0"`,

	`namespace: ""`, `namespace: " shop "`, `namespace: Shop`, `namespace: a.b`,

	`selector: ["app=web", " tier : front ", "example.com/empty:", "app:web"]`, `selector: null`, `selector: []`, `selector: [app]`, `selector: [""]`,
	`selector: [":web"]`, `selector: ["app:web:1"]`, `selector: ["app==web"]`, `selector: ["app!=web"]`, `selector: ["app:a b"]`, `selector: ["app:web", "app=db"]`,

	`endpoints: [" 10.16.0.9", 10.16.0.9, "::ffff:10.16.0.8"], selector: [ignored]`, `endpoints: []`, `endpoints: [10.16.0.9], selector: null`,
	`endpoints: [10.16.0.9, "fd00::9"], vip: "203.0.113.9,2001:db8:113::9"`, `endpoints: ["fd00::9"]`, `endpoints: ["10.16.0.9:80"]`, `endpoints: [127.0.0.1]`, `endpoints: [""]`,

	`ports: [{port: 1, targetPort: 65535, protocol: " udp "}, {port: 1, targetPort: 0, protocol: "", name: "Not A Name"}, {port: 1, protocol: Sctp}]`,
	`ports: null`, `ports: []`, `ports: [{name: http}]`, `ports: [{port: 0}]`, `ports: [{port: 65536}]`, `ports: [{port: 80, targetPort: -1}]`,
	`ports: [{port: 80, targetPort: 65536}]`, `ports: [{port: 80, protocol: HTTP}]`, `ports: [{port: 80}, {port: 80, protocol: tcp}]`,

	`sessionAffinity: " clientip"`, `sessionAffinity: NONE`, `sessionAffinity: ""`, `sessionAffinity: Cookie`,

	// Long lists must not run into the API server's cost limit. The sizes are those at which the policy stops a check.
	list("ports", 200, "{port: %d, protocol: SCTP}"), list("ports", lb.MaxFrontends, "{port: %d, targetPort: 80, protocol: SCTP}"), list("ports", lb.MaxFrontends+1, "{port: %d}"),
	list("selector", 50, `"example.com/key-%d:value"`), list("selector", 200, `"example.com/key-%d:value"`), list("selector", 5000, `"key-%d:value"`),
	`vip: "2001:db8:113::9", ` + list("endpoints", 2000, `"fd00:1111:2222:3333:4444:5555:6666:%x"`), `vip: "2001:db8:113::9", ` + list("endpoints", lb.MaxEndpoints, `"fd00::%x"`),
}

func list(field string, n int, format string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, i+1)
	}
	return field + ": [" + strings.Join(items, ", ") + "]"
}

func ruleWith(name, variant string) *unstructured.Unstructured {
	GinkgoHelper()
	var spec map[string]any
	for _, fields := range []string{`vip: 203.0.113.9, selector: ["app:web"], ports: [{port: 80}]`, variant} {
		Do(yaml.Unmarshal([]byte("{"+fields+"}"), &spec))
	}
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": apis.KubeOVN.String(), "kind": "SwitchLBRule", "metadata": map[string]any{"name": name}, "spec": spec,
	}}
}

func problemsOf(given *unstructured.Unstructured) lb.Problems {
	GinkgoHelper()
	var rule apis.SwitchLBRule
	Do(runtime.DefaultUnstructuredConverter.FromUnstructured(given.Object, &rule))
	converted, ok := cluster.Convert(&rule).(*cluster.Rule)
	Expect(ok).To(BeTrue())
	return converted.Problems
}

func admit(ctx context.Context, rule *unstructured.Unstructured) error {
	_, err := l.Dynamic.Resource(lab.SwitchLBRules).Create(ctx, rule, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

func policySpecs() {
	BeforeAll(func(ctx context.Context) {
		l.Given(Rule("stored", "vip: nonsense"))
		follow("policy")
		DeferCleanup(l.Delete, readRepoFile("yamls", "admission-policy.yaml"))
		Eventually(admit).WithArguments(ctx, ruleWith("bad", "vip: nonsense")).Should(HaveOccurred())
	})

	It("has a rule refused, by the field's name, exactly when the controller would refuse it", func(ctx context.Context) {
		rules := map[string]*unstructured.Unstructured{}
		for _, variant := range variants {
			rules[fmt.Sprintf("%.120s (%d bytes)", variant, len(variant))] = ruleWith("rule", variant)
		}
		for _, name := range []string{"1st", "a.b", strings.Repeat("a", 59), strings.Repeat("a", 60)} {
			rules["name: "+name] = ruleWith(name, "")
		}
		var disagreements []string
		for variant, rule := range rules {
			err, problems := admit(ctx, rule), problemsOf(rule)
			agreed := err == nil && len(problems) == 0
			if err != nil && len(problems) > 0 {
				field := problems[0].Message[:strings.IndexAny(problems[0].Message, "[:")]
				agreed = strings.Contains(err.Error(), "denied request: "+field+":")
			}
			if !agreed {
				disagreements = append(disagreements, fmt.Sprintf("%s: the policy says %.400v, the controller %v", variant, fmt.Sprint(err), problems))
			}
		}
		Expect(strings.Join(disagreements, "\n")).To(BeEmpty())
	})

	It("has a rule with no spec refused in plain words", func() {
		Expect(l.Apply("{apiVersion: kubeovn.io/v1, kind: SwitchLBRule, metadata: {name: empty}}")).To(MatchError(ContainSubstring("denied request: spec.vip")))
	})

	It("has a RouterLBRule checked in the same way", func() {
		rule := func(spec string) string {
			return "{apiVersion: kubeovn.io/v1, kind: RouterLBRule, metadata: {name: outer}, spec: {ovnEip: outer, " + spec + "}}"
		}
		Expect(l.Apply(rule(`selector: ["app:web"], ports: [{port: 80}]`))).To(MatchError(ContainSubstring("denied request: spec.vpc")))
		Expect(l.Apply(rule(`vpc: red, selector: [app], ports: [{port: 80}]`))).To(MatchError(ContainSubstring("denied request: spec.selector")))
		Expect(l.Apply(rule(`vpc: red, selector: ["app:web"], ports: [{port: 0}]`))).To(MatchError(ContainSubstring("denied request: spec.ports")))
		l.Given(rule(`vpc: red, endpoints: [10.16.0.9, "fd00::9"], ports: [{port: 80}]`))
	})

	It("can still label a malformed rule that was stored before, but not give it another malformed spec", func() {
		Must(l.Kubectl("label", "slr/stored", "seen=yes"))
		Expect(l.Apply(Rule("stored", "vip: other"))).To(MatchError(ContainSubstring(`spec.vip: "other"`)))
	})
}
