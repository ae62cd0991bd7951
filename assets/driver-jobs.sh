# shellcheck shell=sh disable=SC2046,SC2005,SC2116
# Succeeds if something that an earlier run started is alive. It follows processes.sh, and is itself a run.

owned=" $(echo $(hs_marked "HERMES_SANDBOX_OWNER=$HERMES_SANDBOX_OWNER")) "
tagged=" $(echo $(hs_marked HERMES_SANDBOX_RUN=)) "
for row in $(hs_table); do
  pid=${row%%:*} group=${row##*:}
  [ "$group" != $$ ] || continue
  case $owned in *" $pid "*) ;; *) continue ;; esac
  # A leader with no run's tag is another channel's shell, waiting for a job.
  [ "$pid" = "$group" ] || exit 0
  case $tagged in *" $pid "*) exit 0 ;; esac
done
exit 3
