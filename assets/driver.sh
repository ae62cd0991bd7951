# shellcheck shell=sh disable=SC2086,SC2154,SC3067
# The far end of a long-lived channel: runs one command after another, each in a fresh shell that was
# started while the channel was idle. It never evaluates a command's text itself. docs/channel.md has the
# protocol. It follows processes.sh, and these variables:
#   hs_token    opens every marker            hs_secret   proves that a marker is not a command's output
#   hs_shell    the commands' shell, if set   hs_owner    marks what we start, to find background jobs
#   hs_start    driver-run.sh                 hs_program  what a fresh shell runs

# 3 and 4 are the channel's stdout and stderr, 5 and 6 the current command's.
exec 3>&1 4>&2 >/dev/null 2>&1 9<&0
unset HERMES_SANDBOX_RUN

hs_say() { printf '\036%s%s\n' "$hs_token" "$1"; }

hs_fail() {
  echo "$1" >&4
  exit 1
}

# Each stream has a FIFO and a `cat` that relays it. One `cat` serves many commands: when the last writer
# has closed the FIFO, it sends the files that follow it in its list, and opens the FIFO again.
hs_start_relays() {
  [ -O "$hs_folder" ] || mkdir -m 700 "$hs_folder" || exit
  mkfifo "$hs_folder/out" "$hs_folder/err" || exit
  hs_say closed >"$hs_folder/end"
  hs_outs='' hs_errs='' hs_rounds=0
  while [ $hs_rounds -lt 50 ]; do
    hs_outs="$hs_outs out report end" hs_errs="$hs_errs err end" hs_rounds=$((hs_rounds + 1))
  done
  (cd "$hs_folder" && exec cat $hs_outs >&3 3>&- 4>&-) &
  hs_relays=$!
  (cd "$hs_folder" && exec cat $hs_errs >&4 3>&- 4>&-) &
  hs_relays="$hs_relays $!"
}

# A background job may still hold a FIFO. It gets a reader that outlives the channel and discards what
# it writes, so that it meets no SIGPIPE, fills no disk and reaches no later command's output.
hs_retire_relays() {
  for hs_fifo in "$hs_folder/out" "$hs_folder/err"; do
    [ -p "$hs_fifo" ] || continue
    (
      # Opening it for writing too keeps the second open from waiting for a writer.
      # shellcheck disable=SC2094
      exec 7<>"$hs_fifo" 8<"$hs_fifo" 7>&- 3>&- 4>&-
      HERMES_SANDBOX_OWNER=$hs_owner cat <&8 8<&- &
    )
  done
  kill -s KILL $hs_relays
  wait $hs_relays
  rm -f "$hs_folder/out" "$hs_folder/err"
}

# Whatever waits to open a FIFO is let go, and then finds nothing more to open.
hs_clean() {
  [ -O "$hs_folder" ] || return 0
  for hs_fifo in "$hs_folder"/input*; do [ ! -p "$hs_fifo" ] || true <>"$hs_fifo"; done
  rm -rf "$hs_folder" 7<>"$hs_folder/out" 8<>"$hs_folder/err" || rm -rf "$hs_folder"
}

# Passes the channel's stdin on. Its end, whether asked for or the daemon's death, kills the current run.
hs_watch() {
  trap 'hs_clean; exit' TERM
  exec <&9 >"$hs_folder/control" 3>&- 4>&- 9<&-
  cat
  hs_leaders=
  for hs_row in $(hs_table); do
    case $hs_row in "${hs_row%%:*}:$$:${hs_row%%:*}") hs_leaders="$hs_leaders ${hs_row%%:*}" ;; esac
  done
  hs_leader='' hs_run=''
  read -r hs_leader hs_run <"$hs_folder/run"
  hs_kill "$hs_run" $hs_leader $hs_leaders
  hs_clean
}

for hs_tool in cat grep sed mkdir mkfifo rm head sleep $hs_shell; do
  command -v "$hs_tool" || hs_fail "it has no $hs_tool"
done
[ -n "$hs_shell" ] || if command -v bash; then hs_shell=bash; else hs_shell='sh'; fi
if command -v setsid; then hs_setsid=setsid; else hs_setsid=; fi

# Memory first, as a report can hold secrets. The dot keeps it from `rm -rf /tmp/*`.
for hs_folder in /dev/shm "${TMPDIR:-/tmp}" /tmp /var/tmp "${HOME:-/}" "$PWD" ''; do
  [ -n "$hs_folder" ] || hs_fail 'it has no writable temporary folder'
  hs_folder=$hs_folder/.hermes-sandbox.$hs_token
  mkdir -m 700 "$hs_folder" || continue
  mkfifo "$hs_folder/control" && break
  rm -rf "$hs_folder"
done
read -r hs_kernel </proc/sys/kernel/random/boot_id || hs_kernel=
hs_watch &
exec <"$hs_folder/control" 9<&-
{
  hs_say report
  printf '%s\000' "${HOME:-/}" "$PWD" "$hs_folder" "$hs_shell" "$hs_kernel"
  hs_say "done $hs_secret"
} >&3
hs_start_relays

while :; do
  true >"$hs_folder/report"
  exec 5>"$hs_folder/out" 6>"$hs_folder/err"
  # In the foreground, as a shell makes its background jobs ignore SIGINT. In a process group of its own.
  [ -n "$hs_setsid" ] || set -m
  (
    export __hs_start="$hs_start" __hs_folder="$hs_folder" __hs_token="$hs_token" HERMES_SANDBOX_OWNER="$hs_owner"
    exec $hs_setsid "$hs_shell" -c "$hs_program" >&5 2>&6 3>&- 4>&- 5>&- 6>&-
  )
  hs_status=$?
  set +m
  # Through the FIFOs, so that it arrives behind all that the command wrote.
  hs_say "exit $hs_secret $hs_status" >&5
  hs_say "exit $hs_secret $hs_status" >&6
  exec 5>&- 6>&-

  # `next` if both FIFOs were closed, `renew` if not. Either way the run's background jobs now stay.
  read -r hs_order || break
  true >"$hs_folder/run"
  hs_rounds=$((hs_rounds - 1))
  if [ "$hs_order" != next ] || [ $hs_rounds = 0 ] || [ ! -p "$hs_folder/out" ] || [ ! -p "$hs_folder/err" ]; then
    hs_retire_relays
    if [ "$hs_order" != next ]; then
      hs_say report
      cat "$hs_folder/report"
      hs_say "done $hs_secret"
    fi >&3
    hs_start_relays
  fi
done
hs_clean
