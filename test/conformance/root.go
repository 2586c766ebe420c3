package main

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Every image is played by the machine's /usr, and by upstream's programs at the top of the root.

//go:embed enter.sh
var enterScript string

// makeRoot lays out the files that a pod's containers share. enter.sh mounts the rest.
func (p *pod) makeRoot() (root string, err error) {
	root = filepath.Join(p.lab.Dir, "roots", string(p.object.UID))
	var errs []error
	for _, dir := range []string{"usr", "dev", "proc", "tmp", "etc/alternatives"} {
		errs = append(errs, os.MkdirAll(filepath.Join(root, dir), 0o755))
	}
	for _, dir := range []string{"bin", "sbin", "lib", "lib64"} {
		errs = append(errs, os.Symlink("usr/"+dir, filepath.Join(root, dir)))
	}
	for name, content := range map[string]string{
		"agnhost": "", "regression": "",
		"etc/hosts":       "127.0.0.1 localhost\n::1 localhost\n",
		"etc/passwd":      "root:x:0:0::/:/bin/sh\n",
		"etc/wgetrc":      "tries = 1\n",
		"etc/resolv.conf": fmt.Sprintf("nameserver %s\nsearch %s.svc.%[3]s svc.%[3]s %[3]s\noptions ndots:5\n", resolverIP, p.object.Namespace, clusterDomain),
	} {
		errs = append(errs, os.WriteFile(filepath.Join(root, name), []byte(content), 0o644))
	}
	return root, errors.Join(errs...)
}

func (p *pod) newContainer(spec corev1.Container, root string) *container {
	hostname := p.object.Name
	if p.object.Spec.HostNetwork {
		hostname = p.node.Name
	}
	c := &container{
		spec: spec, network: p.network, node: p.node, root: root,
		enter: []string{"/bin/sh", "-euc", enterScript, "enter", root, fmt.Sprintf("%.63s", hostname), os.Getenv(agnhostEnv), os.Getenv(regressionEnv)},
		env:   []string{"PATH=/usr/sbin:/usr/bin:/", "HOSTNAME=" + hostname, "HOME=/"},
	}
	var references []string
	for _, v := range spec.Env {
		if v.ValueFrom != nil && v.ValueFrom.FieldRef != nil {
			v.Value = p.field(v.ValueFrom.FieldRef.FieldPath)
		}
		c.env, references = append(c.env, v.Name+"="+v.Value), append(references, "$("+v.Name+")", v.Value)
	}
	for _, arg := range commandOf(spec) {
		c.argv = append(c.argv, strings.NewReplacer(references...).Replace(arg))
	}
	return c
}

// field is the downward API.
func (p *pod) field(path string) string {
	return map[string]string{
		"metadata.name": p.object.Name, "metadata.namespace": p.object.Namespace, "spec.nodeName": p.node.Name,
		"status.podIP": p.network.IPs[0].String(), "status.podIPs": p.network.IPs.String(),
		"status.hostIP": p.node.IPs[0].String(), "status.hostIPs": p.node.IPs.String(),
	}[path]
}

// commandOf supplies the image's entry point where the container has no command.
func commandOf(spec corev1.Container) []string {
	switch {
	case len(spec.Command) > 0:
		return slices.Concat(spec.Command, spec.Args)
	case strings.Contains(spec.Image, "regression-issue-74839"):
		return []string{"/regression"}
	case len(spec.Args) == 0:
		return []string{"/agnhost", "pause"}
	case strings.Contains(spec.Image, "agnhost"):
		return slices.Concat([]string{"/agnhost"}, spec.Args)
	}
	return spec.Args
}
