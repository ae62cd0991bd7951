# shellcheck shell=sh
# Process 1 of a pod: SECONDS. It reaps orphans while it waits, and ends once no USR1 has come for that long.
trap exit TERM
trap : USR1
command -v sleep >/dev/null || exit 127
while :; do
  sleep "$1" &
  # A signal to either process cuts the wait short.
  wait $! && break
  kill $! 2>/dev/null
done
printf expired >/dev/termination-log
