# shellcheck shell=bash
# Usage, as root: bash engine.sh FOLDER. A private Docker engine, whose socket is FOLDER/docker.sock.
# If the engine dies, making the file FOLDER/restart brings it back.
set -eu
PATH=$PATH:/usr/sbin:/sbin
folder=$1

# Namespaces keep it off the host's bridge, containerd and network, and make its containers and mounts
# end with this process, however that ends.
[ "${2:-}" = inside ] || exec unshare --mount --net --pid --fork --kill-child --mount-proc bash "$0" "$folder" inside
for shared in /run/containerd /run/docker; do mkdir -p $shared && mount -t tmpfs rig $shared; done
ip link set lo up
trap exit TERM

# Until version 23 it would write this key to /etc/docker.
case $(dockerd --version) in
    *' 20.'*) echo "{\"deprecated-key-path\": \"$folder/key.json\"}" ;;
    *) echo '{}' ;;
esac >"$folder/daemon.json"

while :; do
    dockerd --config-file "$folder/daemon.json" --host "unix://$folder/docker.sock" --pidfile "$folder/dockerd.pid" \
        --data-root "$folder/data" --exec-root "$folder/x" --bridge=none --iptables=false --ip-forward=false &
    wait $! || true
    until rm "$folder/restart" 2>/dev/null; do sleep 0.1; done
done
