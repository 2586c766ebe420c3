#!/usr/bin/env bash
# Fetches the programs that the test lab runs into a cache directory. Packages
# are unpacked, not installed, so no system service is started or enabled.
#
#   hack/setup.sh          OVN, Open vSwitch, etcd and Kubernetes
#   hack/setup.sh newest   Debian sid's OVN and Open vSwitch, whatever OVN_SUITE and OVN_BIN_DIR say
#   hack/setup.sh kernel   QEMU, and a kernel for the guest that has Open vSwitch's kernel datapath
#   hack/setup.sh tools    helm, golangci-lint and actionlint
#   hack/setup.sh promtool Prometheus' tool, which tests the alerts
#   hack/setup.sh image    the files that the image takes from Debian, for ARCH; prints their directory
#   hack/setup.sh race     install a C compiler, if there is none, for Go's race detector
#   hack/setup.sh path     print the directory that holds the tools
#
#   OVNLB_CACHE         where everything goes (default ~/.cache/ovnlb)
#   OVN_SUITE           Debian release to take OVN from: trixie (25.03, default), sid (26.03 or later) or bookworm (23.03)
#   DEBIAN_MIRROR       default: the mirror that this machine's apt uses
#   OVN_BIN_DIR         an OVN build that you already have
#   KUBEBUILDER_ASSETS  Kubernetes programs and etcd that you already have
#   KUBE_RELEASE_URL    where Kubernetes releases come from when there is no micromamba
set -euo pipefail

readonly KUBE_VERSION=1.34.3 HELM_VERSION=3.19.0 LINT_VERSION=2.12.2 ACTIONLINT_VERSION=1.7.12
readonly STABLE_SUITE=trixie NEWEST_SUITE=sid
readonly GUEST_MODULES=(virtio_pci virtio_net 9pnet_virtio 9p overlay crc32c_generic veth openvswitch vport-geneve nf_conntrack_netlink sctp
	nft_chain_nat nft_ct nft_fib_inet nft_hash nft_masq nft_nat nft_numgen nft_reject_inet
	dummy tcp_diag ip_vs_rr ip_set_bitmap_port ip_set_hash_{ip,ipport,ipportip,ipportnet} nft_compat nft_limit ipt_REJECT ip6t_REJECT
	xt_{addrtype,comment,conntrack,mark,MASQUERADE,set,tcpudp})
readonly KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg
readonly CACHE=${OVNLB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ovnlb}
readonly SUITE=${OVN_SUITE:-trixie}

say() { echo "setup: $*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }

# need COMMAND PACKAGE... installs a tool that has no service, unless it is there.
need() {
	local command=$1
	shift
	have "$command" && return
	[[ $EUID == 0 ]] || die "$command is missing: install $*"
	say "installing $*"
	apt-get -qq update
	DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@" >/dev/null
}

debian_mirror() {
	if [[ -n ${DEBIAN_MIRROR:-} ]]; then
		echo "$DEBIAN_MIRROR"
		return
	fi
	# The label is known only once the lists are fetched; a fresh image has none.
	# shellcheck disable=SC2016
	apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE) $(COMPONENT)' |
		awk -v release="$(. /etc/os-release && echo "${VERSION_CODENAME:-}")" \
			'($2 == release || $2 == "stable") && $3 == "main" && !found { print $1; found = 1 }'
}

# private_apt SUITE TOOL ARGS... runs an apt tool on lists of our own, as if no
# package were installed. The machine's proxy settings apply; its state does not.
private_apt() {
	local state=$CACHE/apt/$1 tool=$2
	shift 2
	"$tool" -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state" \
		-o Dir::Etc::sourcelist="$state/sources.list" -o Dir::Etc::sourceparts="$state/none" \
		-o Dir::Etc::preferences="$state/none/preferences" -o Dir::Etc::preferencesparts="$state/none" \
		${ARCH:+-o APT::Architecture="$ARCH" -o APT::Architectures="$ARCH"} \
		-o APT::Default-Release= -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true \
		-o Acquire::Languages=none -o Acquire::Retries=3 "$@"
}

fetch_lists() {
	local suite=$1 state=$CACHE/apt/$1 mirror
	[[ -e $state/sources.list ]] && return
	have apt-get || die "apt is needed to fetch OVN; elsewhere set OVN_BIN_DIR and KUBEBUILDER_ASSETS"
	[[ -e $KEYRING ]] || die "$KEYRING is missing: install the package debian-archive-keyring"
	mirror=$(debian_mirror)
	[[ -n $mirror ]] || die "found no Debian mirror in apt's sources: set DEBIAN_MIRROR"
	mkdir -p "$state"/{lists/partial,archives/partial,none}
	: >"$state/status"
	echo "deb [signed-by=$KEYRING] $mirror $suite main" >"$state/sources.list"
	private_apt "$suite" apt-get -qq update --error-on=any
}

# unpack SUITE DIR PACKAGE... extracts packages, and the libraries they load, into DIR/root.
unpack() {
	local suite=$1 dir=$2 libraries deb
	shift 2
	say "fetching $* from Debian $suite"
	fetch_lists "$suite"
	rm -rf "$dir"
	mkdir -p "$dir"/{bin,root,debs/partial}
	mapfile -t libraries < <(private_apt "$suite" apt-cache depends --important "$@" |
		awk '$1 ~ /Depends:$/ && $2 ~ /^lib/ { print $2 }' | sort -u)
	private_apt "$suite" apt-get -qq -o Dir::Cache::archives="$dir/debs" \
		install --download-only --no-install-recommends libc6 "${libraries[@]}" >/dev/null
	(cd "$dir/debs" && private_apt "$suite" apt-get -qq download "$@")
	for deb in "$dir"/debs/*.deb; do
		dpkg -x "$deb" "$dir/root"
	done
	rm -rf "$dir/debs"
}

# wrap DIR PROGRAM... writes DIR/bin/PROGRAM, which runs it with its own release's libc.
wrap() {
	local dir=$1 loader libdirs program file
	shift
	loader=$(find "$dir/root" -type f -name 'ld-linux*.so*' -print -quit)
	libdirs=$(find "$dir/root" -type d -regex '.*/lib/[^/]*-linux-gnu[^/]*' -printf '%p:')
	for program; do
		file=$(find "$dir/root/usr"/{bin,sbin,lib} -type f -perm -u+x -name "$program" -print -quit 2>/dev/null || true)
		[[ -n $file ]] || die "the packages in $dir have no $program"
		printf '#!/bin/sh\nexec "%s" --library-path "%s" "%s" "$@"\n' "$loader" "${libdirs%:}" "$file" >"$dir/bin/$program"
		chmod +x "$dir/bin/$program"
		"$dir/bin/$program" --version >/dev/null || die "$dir/bin/$program does not run"
	done
}

# The lab takes Open vSwitch from Debian only if the other build has none.
has_own_switch() { [[ -n ${OVN_BIN_DIR:-} ]] && [[ -x $OVN_BIN_DIR/ovs-vswitchd || -x $OVN_BIN_DIR/../sbin/ovs-vswitchd ]]; }

setup_ovn() {
	local suite=$1 dir=$CACHE/ovn-$1
	[[ -e $dir/done ]] && return
	unpack "$suite" "$dir" ovn-central ovn-host ovn-common openvswitch-switch openvswitch-common
	wrap "$dir" ovn-{northd,controller,nbctl,sbctl,appctl,trace} ovs-{vswitchd,vsctl,ofctl,appctl} ovsdb-{server,tool,client}
	find "$dir/root/usr/share" -name '*.ovsschema' -exec cp -t "$dir/bin" {} +
	touch "$dir/done"
}

in_assets() { [[ -n ${KUBEBUILDER_ASSETS:-} && -x $KUBEBUILDER_ASSETS/$1 ]]; }

setup_etcd() {
	local dir=$CACHE/etcd
	if in_assets etcd || [[ -e $dir/done ]]; then return; fi
	unpack "$STABLE_SUITE" "$dir" etcd-server
	wrap "$dir" etcd
	touch "$dir/done"
}

# from_conda DIR SPEC... keeps the package cache inside ours, so that removing ours frees it all.
from_conda() {
	local dir=$1
	shift
	say "fetching $* from conda-forge"
	rm -rf "$dir"
	CONDA_PKGS_DIRS=$CACHE/conda micromamba create -q -y -p "$dir" -c conda-forge "$@" >/dev/null
}

from_release() {
	local program=$1 target=$2 url sum
	url=${KUBE_RELEASE_URL:-https://dl.k8s.io/release}/v$KUBE_VERSION/bin/linux/$(dpkg --print-architecture)/$program
	need curl curl ca-certificates
	say "fetching $url"
	curl -fsSL --retry 3 -o "$target.part" "$url"
	sum=$(curl -fsSL --retry 3 "$url.sha256")
	echo "${sum%% *}  $target.part" | sha256sum --check --status || die "$url does not match its checksum"
	chmod +x "$target.part"
	mv "$target.part" "$target"
}

setup_kubernetes() {
	local dir=$CACHE/kubernetes-$KUBE_VERSION program missing=()
	for program in kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubectl; do
		in_assets "$program" || [[ -x $dir/bin/$program ]] || missing+=("$program")
	done
	if ((${#missing[@]})); then
		if ! have micromamba || ! from_conda "$dir" "kubernetes-server=$KUBE_VERSION" "kubernetes-client=$KUBE_VERSION"; then
			mkdir -p "$dir/bin"
			for program in "${missing[@]}"; do
				from_release "$program" "$dir/bin/$program"
			done
		fi
	fi
	# The lab looks here, and so need not know the version.
	ln -sfn "kubernetes-$KUBE_VERSION" "$CACHE/kubernetes"
}

# kube-proxy needs these.
setup_nft() {
	local dir=$CACHE/nftables
	PATH=$PATH:/usr/sbin need iptables iptables
	[[ -e $dir/done && -e $dir/bin/ipset ]] && return
	unpack "$STABLE_SUITE" "$dir" nftables ipset
	wrap "$dir" nft ipset
	touch "$dir/done"
}

# pack_modules ROOT DIR copies the guest's modules, and all that they need, into DIR. DIR/order lists them as they must load.
pack_modules() {
	local root=$1 dir=$2 version module name
	version=$(ls "$root/lib/modules")
	depmod -b "$root" "$version"
	modprobe --dirname "$root" --set-version "$version" --show-depends --all "${GUEST_MODULES[@]}" |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
		while read -r module; do
			name=$(basename "$module" .xz)
			"$root/usr/bin/busybox" xzcat "$module" >"$dir/$name"
			echo "$name"
		done >"$dir/order"
}

setup_kernel() {
	local dir=$CACHE/guest init image deb
	init=$(dirname "$0")/guest-init.sh
	[[ $(uname -m) == x86_64 ]] || die "the guest runs this machine's programs, and is made only for x86-64"
	need qemu-system-x86_64 qemu-system-x86
	[[ $dir/initramfs -nt $init && $dir/initramfs -nt $0 ]] && return
	need depmod kmod
	say "fetching a kernel and busybox from Debian $STABLE_SUITE"
	fetch_lists "$STABLE_SUITE"
	rm -rf "$dir"
	mkdir -p "$dir"/{debs,root,tree/{bin,modules}}
	image=$(private_apt "$STABLE_SUITE" apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" && $2 ~ /^linux-image-/ { print $2 }')
	(cd "$dir/debs" && private_apt "$STABLE_SUITE" apt-get -qq download "$image" busybox-static)
	for deb in "$dir"/debs/*.deb; do
		dpkg -x "$deb" "$dir/root"
	done
	ln -s usr/lib "$dir/root/lib"
	pack_modules "$dir/root" "$dir/tree/modules"
	install "$dir/root/usr/bin/busybox" "$dir/tree/bin/"
	install "$init" "$dir/tree/init"
	cp "$dir"/root/boot/vmlinuz-* "$dir/kernel"
	(cd "$dir/tree" && find . | bin/busybox cpio -o -H newc >../initramfs.part)
	mv "$dir/initramfs.part" "$dir/initramfs"
	rm -rf "$dir"/{debs,root,tree}
}

# setup_image gathers ovs-ofctl for the daemon, sleep for yamls/cleanup-patch.yaml, their libraries and their licences.
setup_image() {
	local dir=$CACHE/image-$ARCH
	if [[ ! $dir/done -nt $0 ]]; then
		rm -rf "$dir"
		unpack "$STABLE_SUITE" "$dir/switch" openvswitch-common
		(cd "$dir" && private_apt "$STABLE_SUITE" apt-get -qq download coreutils && dpkg -x coreutils_*.deb coreutils)
		mkdir -p "$dir"/root/{dev,etc,proc,run,sys,tmp,var}
		(cd "$dir/coreutils" && cp -a --parents usr/bin/sleep usr/share/doc/coreutils/copyright ../root)
		(cd "$dir/switch/root" && cp -a --parents usr/bin/ovs-ofctl usr/lib* usr/share/doc/*/copyright ../../root)
		rm -rf "$dir"/root/usr/lib/*/gconv "$dir"/{switch,coreutils*}
		(cd "$dir/root" && ln -s usr/bin usr/lib* . && ln -s ../run var/run)
		touch "$dir/done"
	fi
	echo "$dir/root"
}

setup_tools() {
	local dir=$CACHE/tools stamp=$CACHE/tools/helm-$HELM_VERSION-lint-$LINT_VERSION-actions-$ACTIONLINT_VERSION
	[[ -e $stamp ]] && return
	if ! have micromamba || ! from_conda "$dir" "kubernetes-helm=$HELM_VERSION" "golangci-lint=$LINT_VERSION" "actionlint=$ACTIONLINT_VERSION"; then
		say "building helm, golangci-lint and actionlint"
		GOBIN=$dir/bin go install "github.com/rhysd/actionlint/cmd/actionlint@v$ACTIONLINT_VERSION"
		GOBIN=$dir/bin go install "helm.sh/helm/v3/cmd/helm@v$HELM_VERSION"
		GOBIN=$dir/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$LINT_VERSION"
	fi
	touch "$stamp"
}

setup_promtool() {
	local dir=$CACHE/promtool
	if [[ ! -e $dir/done ]]; then
		unpack "$STABLE_SUITE" "$dir" promtool
		wrap "$dir" promtool
		touch "$dir/done"
	fi
	mkdir -p "$CACHE/tools/bin"
	ln -sf "$dir/bin/promtool" "$CACHE/tools/bin/"
}

main() {
	case ${1:-lab} in
	path)
		echo "$CACHE/tools/bin"
		return
		;;
	race)
		need "$(go env CC)" gcc libc6-dev
		return
		;;
	image) ARCH=${ARCH:-$(dpkg --print-architecture)} ;;
	lab | newest | kernel | tools | promtool) ARCH= ;;
	*) die "usage: $0 [newest|kernel|tools|promtool|image|race|path]" ;;
	esac

	mkdir -p "$CACHE"
	exec 9>"$CACHE/lock"
	flock 9
	# Stale lists name packages that the mirror no longer has.
	rm -rf "$CACHE/apt"
	trap 'rm -rf "$CACHE/apt"' EXIT

	case ${1:-lab} in
	tools) setup_tools ;;
	promtool) setup_promtool ;;
	image) setup_image ;;
	kernel) setup_kernel ;;
	newest) setup_ovn "$NEWEST_SUITE" ;;
	lab)
		has_own_switch || setup_ovn "$SUITE"
		setup_etcd
		setup_nft
		setup_kubernetes
		;;
	esac
}

main "$@"
