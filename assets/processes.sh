# shellcheck shell=sh disable=SC2086
# Finds and kills the processes of a run, through /proc where there is one, and `ps` elsewhere.

# Prints "PID PARENT GROUP" for each living process.
hs_table() {
  if [ -r /proc/self/stat ]; then
    cat /proc/[0-9]*/stat | while read -r hs_line; do
      # The name before the other fields may hold anything, parentheses too.
      set -f
      set -- "${hs_line%% *}" ${hs_line##*) }
      [ "${2-Z}" = Z ] || echo "$1 ${3-} ${4-}"
    done
  else
    ps -A -o pid= -o ppid= -o pgid=
  fi
}

# Prints the id of each process that was started with the variable $1, given as NAME=value.
hs_marked() {
  if [ -r /proc/self/stat ]; then
    grep -l -s -F -e "$1" /proc/[0-9]*/environ | while IFS=/ read -r _ _ hs_pid _; do echo "$hs_pid"; done
  else
    ps -A -E -ww -o pid= -o command= | while read -r hs_pid hs_line; do
      case $hs_line in *" $1"*) echo "$hs_pid" ;; esac
    done
  fi
}

# Sets hs_found to the living processes among: $2…, those tagged with the run id $1, the groups that any
# of them lead, and all their descendants.
hs_find() {
  hs_wanted=' '
  hs_tagged=${1:+$(hs_marked "HERMES_SANDBOX_RUN=$1")}
  shift
  for hs_pid in "$@" $hs_tagged; do hs_wanted="$hs_wanted$hs_pid "; done
  hs_rows=$(hs_table)
  hs_found=
  hs_grew=1
  while [ -n "$hs_grew" ]; do
    hs_grew=
    # Not a here-document, which would need a temporary file.
    hs_more=$(echo "$hs_rows" | while read -r hs_pid hs_parent hs_group; do
      case $hs_wanted in (*" $hs_pid "* | *" $hs_parent "* | *" $hs_group "*) echo "$hs_pid" ;; esac
    done)
    for hs_pid in $hs_more; do
      case "$hs_found " in *" $hs_pid "*) continue ;; esac
      hs_found="$hs_found $hs_pid" hs_wanted="$hs_wanted$hs_pid " hs_grew=1
    done
  done
}

# Ends what hs_find finds: politely, and after a moment by force.
hs_kill() {
  hs_find "$@"
  [ -n "$hs_found" ] || return 0
  kill -s TERM $hs_found
  for _ in 1 2 3 4 5 6; do
    hs_find "$@" $hs_found
    [ -n "$hs_found" ] || return 0
    sleep 0.05 || break
  done
  for _ in 1 2 3 4 5 6 7 8; do
    # Stopped first, so that nothing forks between the search and the kill.
    kill -s STOP $hs_found
    hs_find "$@" $hs_found
    kill -s KILL $hs_found
    hs_find "$@" $hs_found
    [ -n "$hs_found" ] || return 0
  done
}
