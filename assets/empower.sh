# shellcheck shell=sh
# Run as root in a container whose runs are an ordinary user's: HELPER MASK FOLDER "USER GROUP". Says `ready` if the
# helper can change user there. In FOLDER, unless that is empty, it stands in for each program that insists on being root.
"$1" __as-user 65534 65534 "$2" /bin/sh -c 'echo ready' || exit
[ -n "${3-}" ] || exit 0
mkdir -p "$3" && chmod 755 "$3" || exit
for name in apt apt-get aptitude dpkg dpkg-reconfigure apk dnf microdnf yum rpm zypper pacman sudo; do
  real=$(command -v "$name") || continue
  printf '#!/bin/sh\nexec %s __as-user 0 0 %s "%s" "$@"\n' "$1" "$2" "$real" >"$3/$name"
  chmod 755 "$3/$name"
done
# With the capability CHOWN, which is bit 0, these would keep a file root's as they bring it into the project.
for name in cp mv; do
  real=$(command -v "$name") || continue
  printf '#!/bin/sh\n[ ! -O / ] || exec "%s" "$@"\nexec %s __as-user %s %s "%s" "$@"\n' \
    "$real" "$1" "$4" "$(($2 & ~1))" "$real" >"$3/$name"
  chmod 755 "$3/$name"
done
