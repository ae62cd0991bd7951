#!/usr/bin/env bash
# FOLDER PID: joins this network namespace, which has no route out, to that of internet.py, and uses its name server.
# It changes /etc/resolv.conf, so the caller must have a mount namespace of its own too.
set -euo pipefail
ip -batch - <<END
link set lo up
link add wan type veth peer name wan netns $2
address add 203.0.113.2/24 dev wan
address add 10.9.0.2/24 dev wan
address add 2001:db8::2/64 dev wan nodad
link set wan up
END
nsenter --target "$2" --net ip -batch - <<END
link set lo up
address add 203.0.113.10/24 dev wan
address add 10.9.0.10/24 dev wan
address add 2001:db8::10/64 dev wan nodad
link set wan up
END
printf 'nameserver 203.0.113.10\n' >"$1/resolv.conf"
mount --bind "$1/resolv.conf" /etc/resolv.conf
