# shellcheck shell=sh disable=SC2086
# Finds and kills the processes of a run, through /proc where there is one, and `ps` elsewhere.

# Prints PID:PARENT:GROUP for each living process.
hs_table() {
  if [ -r /proc/self/stat ]; then
    # The name in parentheses may hold anything, parentheses too.
    cat /proc/[0-9]*/stat | LC_ALL=C sed -n 's/ (.*) [A-Ya-z] /:/; s/ /:/; s/ .*//; /^[0-9:]*$/p'
  else
    ps -A -o pid= -o ppid= -o pgid= | sed 's/^ *//; s/ *$//; s/  */:/g'
  fi
}

# Prints the id of each process that was started with the variable $1, given as NAME=value.
hs_marked() {
  if [ -r /proc/self/stat ]; then
    # Not -F, with which busybox stops at the first NUL.
    grep -l -s -e "$1" /proc/[0-9]*/environ | sed 's/[^0-9]//g'
  else
    # Through the environment, or the search would find its own arguments.
    ps -A -E -ww -o pid= -o command= | hs_name=${1%%=*} hs_value=${1#*=} awk '
      $0 ~ " " ENVIRON["hs_name"] "=" ENVIRON["hs_value"] { print $1 }'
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
    for hs_row in $hs_rows; do
      hs_pid=${hs_row%%:*} hs_parent=${hs_row#*:}
      case $hs_wanted in *" $hs_pid "* | *" ${hs_parent%:*} "* | *" ${hs_row##*:} "*) ;; *) continue ;; esac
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
  for hs_pause in 0 0.1 0.3; do
    sleep $hs_pause
    hs_find "$@" $hs_found
    [ -n "$hs_found" ] || return 0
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
