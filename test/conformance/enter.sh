# shellcheck shell=sh
# Runs a command in a pod's root. container.go starts it in mount, UTS and PID namespaces of its own.
root=$1 name=$2 agnhost=$3 regression=$4
shift 4

hostname "$name"
mount --bind -o ro /usr "$root/usr"
mount --bind -o ro /etc/alternatives "$root/etc/alternatives"
mount --bind -o ro "$agnhost" "$root/agnhost"
if [ -n "$regression" ]; then
	mount --bind -o ro "$regression" "$root/regression"
fi
mount --rbind /dev "$root/dev"
mount -t proc proc "$root/proc"
exec chroot "$root" "$@"
