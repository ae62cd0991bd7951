# shellcheck shell=sh disable=SC2154
# Runs one command in a sandbox where the helper cannot run.
# `executor::shell` puts processes.sh before this, and after it some hs_ variables and a call of a function.
#
# All that is printed is frames, one a line, so any API carries it, be it text or merged:
#   hs:o:NUMBER:BASE64:   a piece of the command's stdout; `e` is stderr. Numbers reveal a loss or a replay.
#   hs:x:STATUS:BASE64:   the end, with a report.

unset HERMES_SANDBOX_PROGRAM

hs_encode() { base64 -w0 2>/dev/null || base64 | tr -d '\n'; }

# hs_finish STATUS, with the report on stdin. A login profile may have left a line unfinished.
hs_finish() { printf '\nhs:x:%s:%s:\n' "$1" "$(hs_encode)"; }

# Reports the home, where sessions start, the shell and the folders for our files.
hs_survey() {
  for hs_tool in base64 cat dd grep mkdir mkfifo rm sed sleep; do
    command -v "$hs_tool" >/dev/null || { echo "the image has no $hs_tool" >&2; exit 127; }
  done
  # Memory first: our files hold secrets, and must work when the disk is full or /tmp is being emptied.
  for hs_scratch in /dev/shm "${TMPDIR:-/tmp}" /var/tmp "$HOME"; do
    if [ -d "$hs_scratch" ] && [ -w "$hs_scratch" ]; then break; fi
  done
  hs_shell=$(command -v bash || command -v sh)
  printf '%s\000' "${HOME:-/}" "$PWD" "$hs_shell" "$hs_scratch" "${TMPDIR:-/tmp}" | hs_finish 0
}

# hs_stage FILE: appends stdin to it.
hs_stage() {
  umask 077
  cat >>"$1" && hs_finish 0 </dev/null
}

# hs_relay LETTER: frames what arrives on descriptor 6, up to the end marker. A read takes all that the
# pipe holds, so it never splits the marker.
hs_relay() {
  hs_number=0
  while hs_piece=$(dd bs=1048576 count=1 <&6 | hs_encode) && [ -n "$hs_piece" ]; do
    # The two relays pass a token, so that their long lines do not interleave.
    read -r _ <&5
    printf 'hs:%s:%s:%s:\n' "$1" "$hs_number" "$hs_piece"
    echo >&5
    hs_number=$((hs_number + 1))
    case $hs_piece in *"$hs_encoded_half$hs_encoded_half"*) break ;; esac
  done
  # A background job may write on, and must neither block nor keep the vendor's stream open.
  $hs_detach cat <&6 >/dev/null 5>&- 6<&- &
}

# session.sh reads that file in its own way.
hs_hide_bash_env() { [ -z "$BASH_ENV" ] || export __hs_bash_env="$BASH_ENV" BASH_ENV=; }

# Runs $hs_program in a fresh shell and a session of its own. It ends when that shell does.
hs_run() {
  mkdir -m 700 "$hs_dir" && mkfifo "$hs_dir/turn" "$hs_dir/o" "$hs_dir/e" || exit 125
  printf %s "$hs_setup" >"$hs_dir/setup" || exit 125
  [ -z "$hs_input" ] || exec <"$hs_input"
  hs_detach=
  if command -v setsid >/dev/null; then hs_detach=setsid; fi
  exec 2>/dev/null 5<>"$hs_dir/turn"
  echo >&5
  echo
  hs_relay o 6<"$hs_dir/o" &
  hs_relay e 6<"$hs_dir/e" &
  exec 3>"$hs_dir/o" 4>"$hs_dir/e"
  (
    export "$hs_tag=$hs_id"
    hs_hide_bash_env
    exec $hs_detach "$hs_shell" ${hs_quiet:+"$hs_quiet"} -c "$hs_program" "${hs_shell##*/}" >&3 2>&4 3>&- 4>&- 5>&-
  )
  hs_status=$?
  # What is left of its process group gets a moment to print, for the likes of `> >(tee log)`.
  if read -r hs_leader <"$hs_dir/pid" && kill -s 0 -- "-$hs_leader"; then sleep "$hs_late_output"; fi
  # Whatever precedes the marker, one of its three copies starts a group of base64. It is joined only
  # here, so that a command that prints our environment does not print it.
  hs_marker=$hs_half$hs_half.$hs_half$hs_half.$hs_half$hs_half
  printf %s "$hs_marker" >&3
  printf %s "$hs_marker" >&4
  exec 3>&- 4>&- </dev/null
  wait
  [ ! -e "$hs_dir/report" ] || exec <"$hs_dir/report"
  hs_remove_files
  hs_finish "$hs_status"
  exit "$hs_status"
}

# Becomes the job's shell, on the vendor's terminal. The kill that follows removes its files.
hs_run_on_terminal() {
  mkdir -m 700 "$hs_dir" && printf %s "$hs_setup" >"$hs_dir/setup" || exit 125
  export "$hs_tag=$hs_id" TERM="${TERM:-xterm-256color}"
  hs_hide_bash_env
  exec "$hs_shell" ${hs_quiet:+"$hs_quiet"} -c "$hs_program" "${hs_shell##*/}"
}

hs_remove_files() { rm -rf "$hs_dir" "$hs_dir.setup" ${hs_input:+"$hs_input"}; }

# An SSH host has several sandboxes, whose processes carry their ids.
hs_list_jobs() {
  hs_own=" $(hs_marked "${HERMES_SANDBOX_ID:+HERMES_SANDBOX_ID=$HERMES_SANDBOX_ID}" | tr '\n' ' ')"
  for hs_pid in $(hs_marked "$hs_tag=[0-9a-f]"); do
    case $hs_own in *" $hs_pid "*) echo "$hs_pid" ;; esac
  done | hs_finish 0
}

# hs_stop_run THEN: kills the run, then calls that function. It reports the processes that remain.
hs_stop_run() {
  exec 2>/dev/null
  hs_leader=
  read -r hs_leader <"$hs_dir/pid"
  hs_kill "$hs_id" ${hs_leader:+"$hs_leader"}
  "$1"
  printf %s "$hs_found" | hs_finish 0
}
