# shellcheck shell=sh disable=SC3067,SC2093
# Starts the helper, after asking for it if no folder has a copy: MARKER BUILD FRESH [ARCHITECTURE:DIGEST:SIZE…].
# Its lines start with MARKER. Where FRESH is not empty, no copy is trusted.
marker=$1 build=$2 fresh=$3 system=$(uname -sm) name=
shift 3
say() { printf '\n%s %s\n' "$marker" "$*"; }
works() { [ "$("$1" __build 2>&- </dev/null)" = "$build" ]; }

for helper; do [ "$system" != "Linux ${helper%%:*}" ] || name=$helper; done
[ -n "$name" ] || { say "unable this build has none for ${system:-an unknown system}"; exit; }

user=$(id -u)
for base in "${XDG_CACHE_HOME:-$HOME/.cache}" "$XDG_RUNTIME_DIR" "$TMPDIR" /tmp /var/tmp /dev/shm; do
  folder=$base/.hermes-sandbox-helper-$user
  file=$folder/${name%:*}
  [ -n "$base" ] || continue
  [ -d "$folder" ] || (umask 77 && mkdir -p "$folder") 2>&-
  if [ -h "$folder" ] || [ ! -O "$folder" ]; then continue; fi
  if [ -n "$fresh" ] || ! works "$file"; then
    # Only running something shows a noexec mount.
    draft=$folder/$marker
    if { echo '#!/bin/sh' >"$draft" && chmod 700 "$draft" && "$draft"; } 2>&-; then
      say "upload ${name%%:*}"
      head -c "${name##*:}" | { cat >"$draft" || cat >/dev/null; }
      find "$folder" -type f -atime +30 -exec rm -f {} + 2>&-
    fi
    if ! { works "$draft" && mv -f "$draft" "$file"; }; then
      rm -f "$draft"
      continue
    fi
  fi
  exec "$file" __serve "$marker"
done
say 'unable no folder in the sandbox lets it run'
