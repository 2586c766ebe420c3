#!/usr/bin/env bash
# Renders the chart into yamls/.
#
#   hack/manifests.sh          write the files
#   hack/manifests.sh check    fail if they differ from the chart
set -euo pipefail
cd "$(dirname "$0")/.."

helm=$(hack/setup.sh path)/helm
readonly helm values=(--namespace kube-system --set existingConfigMap=ovnlb)

render() {
	echo "# Generated from dist/chart by \`make manifests\`. See docs/install.md before applying it."
	"$helm" template ovnlb dist/chart "${values[@]}" "$@" | grep -v '^# Source: '
}

out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
render >"$out/ovnlb.yaml"
render --set admissionPolicy.enabled=true --show-only templates/admission-policy.yaml >"$out/admission-policy.yaml"
render --set kubeProxyReplacement=true --show-only templates/proxy.yaml >"$out/proxy.yaml"

if [[ ${1:-} != check ]]; then
	cp "$out"/*.yaml yamls/
	exit
fi
"$helm" lint --quiet --strict dist/chart "${values[@]}"
for file in "$out"/*.yaml; do
	diff -u "yamls/${file##*/}" "$file" || { echo "yamls/${file##*/} differs from the chart: run \`make manifests\`" >&2; exit 1; }
done
