# shellcheck shell=sh disable=SC2016,SC3067
# File operations for a sandbox where the helper cannot run. Each runs in a fresh shell, outside any session.

hs_exists() { [ -e "$1" ] || [ -h "$1" ]; }

hs_refuse_stream() {
  if [ -p "$1" ] || [ -S "$1" ]; then printf '%s: it is a pipe or a socket, not a file. Use a command for it' "$1" >&2; exit 1; fi
}

# For each path: its mode in hexadecimal, size and time; and its link.
hs_stat() {
  for path; do
    printf '%s\000%s\000' "$(stat -L -c '%f %s %Y' "$path" || stat -L -f '%Xp %z %m' "$path")" "$(readlink "$path")"
  done 2>/dev/null
}

hs_resolve() {
  for path; do [ ! -e "$path" ] || printf '%s\000' "$(readlink -f "$path")"; done
}

# Files and kilobytes.
hs_walk() {
  ! hs_exists "$1" || printf '%s\000' "$(find "$@" ! -type d | wc -l)" "$(du -skc "$@" | tail -n 1)" 2>/dev/null
}

# hs_read PATH FIRST [COUNT]
hs_read() {
  hs_refuse_stream "$1"
  [ "$2$3" != 1 ] || exec cat "$1"
  head -c 1 "$1" >/dev/null || exit
  if [ -n "$3" ]; then tail -n "+$2" "$1" | head -n "$3"; else tail -n "+$2" "$1"; fi
}

# hs_write PATH MODE SIZE TIME
hs_write() {
  hs_refuse_stream "$1"
  if [ -e "$1" ] && [ ! -f "$1" ]; then cat >"$1"; exit; fi
  [ -h "$1" ] && path=$(readlink -f "$1") || path=$1
  [ ! -e "$path" ] || true >>"$path" || exit
  draft=${path%/*}/.hermes-sandbox-$HERMES_SANDBOX_RUN
  trap 'rm -f "$draft"' EXIT
  trap exit TERM
  (umask 77 && cat >"$draft") && [ "$(wc -c <"$draft")" -ge "$3" ] || exit
  if [ ! -e "$path" ]; then
    chmod "$(printf %o $(($2 & ~0$(umask))))" "$draft" && mv "$draft" "$path"
  elif [ -O "$path" ] && [ -z "$(find "$path" -links +1)" ]; then
    chmod "$(stat -c %a "$path" 2>/dev/null || stat -f %Lp "$path")" "$draft" && mv -f "$draft" "$path"
  else
    trap '' TERM
    cat "$draft" >"$path"
  fi && { [ -z "$4" ] || TZ=UTC touch -t "$4" "$path"; }
}

hs_unpack() {
  [ -d "$1" ] && draft=$1 || draft=${1%/*}
  draft=$draft/.hermes-sandbox-$HERMES_SANDBOX_RUN
  trap 'rm -rf "$draft"' EXIT
  trap exit TERM
  mkdir "$draft" && tar -xof - -C "$draft" || exit
  hs_exists "$1" || exec mv "$draft" "$1"
  # Parents come first, so a new folder moves as a whole, and what it held is then passed over.
  cd "$draft" && find . -print0 | LC_ALL=C sort -z | xargs -0 sh -c 'for name; do
    if [ ! -h "$name" ] && { [ ! -e "$name" ] || { [ -d "$name" ] && [ -d "$0/$name" ]; }; }; then continue; fi
    mv -f "$name" "$0/${name%/*}/" || exit 255
  done' "$1"
}
