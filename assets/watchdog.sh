# shellcheck shell=sh
# Kills the daemon's foreground runs on this host when the daemon dies, however it dies. Follows processes.sh.
# The daemon writes "+ RUN:PID" when a run starts and "- RUN:PID" when it ends.

runs=' '
while read -r change run; do
  case $change$runs in
    +*) runs="$runs$run " ;;
    -*" $run "*) runs="${runs%% "$run" *} ${runs#* "$run" }" ;;
  esac
done
for run in $runs; do hs_kill "${run%:*}" "${run#*:}" & done
wait
