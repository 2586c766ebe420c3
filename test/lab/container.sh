# shellcheck shell=sh
# Runs a command as a container would. container.go starts it in a mount namespace of its own.
dir=$1 ovs_source=$2 ovs_target=$3 image=$4 image_path=$5 user=$6 groups=$7 capability=$8
shift 8
chroot=$(command -v chroot)

if [ "$ovs_target" != - ]; then
	mount --bind -o ro "$ovs_source" "$ovs_target"
fi

mount --bind -o ro "$image" "$image"
mount --rbind "$dir/run" "$image/run"
mount -o remount,bind,ro "$image/run"
for shared in dev proc sys; do
	mount --rbind "/$shared" "$image/$shared"
done

# Root keeps what the bounding set leaves it, and so also the right to chroot.
if [ "$capability" != - ]; then
	exec env "$image_path" "$(command -v setpriv)" --no-new-privs --inh-caps=-all --bounding-set="-all,+sys_chroot,+$capability" "$chroot" "$image" "$@"
fi

# chroot needs three capabilities, and loses them with root.
exec setpriv --no-new-privs --inh-caps=-all --bounding-set=-all,+sys_chroot,+setuid,+setgid \
	env "$image_path" "$chroot" --userspec="$user" --groups="$groups" "$image" "$@"
