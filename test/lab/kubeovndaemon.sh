# shellcheck shell=sh
# Gives kube-ovn-daemon the files that it expects of a node. kubeovndaemon.go starts it in a mount namespace of its own.
dir=$1 ovs=$2 chassis=$3
shift 3

mkdir -p "$dir/etc" "$dir/work" "$dir/stubs" /run/openvswitch /run/ovn
mount -t overlay -o "lowerdir=/etc,upperdir=$dir/etc,workdir=$dir/work" overlay /etc
mount -t tmpfs tmpfs /var/log
mount --bind "$ovs" /run/openvswitch
mount --bind "$ovs" /run/ovn
mkdir -p /var/log/kube-ovn /etc/openvswitch
echo "$chassis" >/etc/openvswitch/system-id.conf
rm -f "$ovs/kube-ovn-daemon.sock"

# It would stop the machine's IPsec service, and rotate its logs.
for program in service logrotate; do
	ln -sf /bin/true "$dir/stubs/$program"
done
PATH=$dir/stubs:$PATH exec "$@"
