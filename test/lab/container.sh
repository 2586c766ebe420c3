# shellcheck shell=sh
# Runs a command as a container would. container.go starts it in a mount namespace of its own.
dir=$1 ovs_source=$2 ovs_target=$3 tools=$4 user=$5 group=$6
shift 6

if [ "$ovs_target" != - ]; then
	mount --bind -o ro "$ovs_source" "$ovs_target"
fi

# ovs-ofctl may lie under a directory that the user cannot enter, such as /root.
# In this namespace an empty one takes its place, and holds only the tools.
closed=
parent=$tools
while [ "$parent" != / ]; do
	parent=$(dirname "$parent")
	[ -n "$(find "$parent" -maxdepth 0 -perm -o+x)" ] || closed=$parent
done
if [ -n "$closed" ]; then
	mkdir -p "$dir/tools"
	mount --bind "$tools" "$dir/tools"
	mount -t tmpfs -o mode=755 tmpfs "$closed"
	mkdir -p "$tools"
	mount --bind -o ro "$dir/tools" "$tools"
fi

mount --rbind "$dir/run" /run
mount -o remount,bind,ro /run
mount -o remount,bind,ro /
cd /
exec setpriv --reuid="$user" --regid="$group" --clear-groups --no-new-privs --inh-caps=-all --bounding-set=-all "$@"
