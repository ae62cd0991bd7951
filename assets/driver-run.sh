# shellcheck shell=sh disable=SC2154,SC3067
# What each of the driver's fresh shells does before session.sh: says that it is ready, and waits for a job.

# They came as exported variables, which the command must not inherit.
set -- "$__hs_folder" "$__hs_token"
unset __hs_start __hs_folder __hs_token
__hs_folder=$1 __hs_token=$2 __hs_newline=${IFS#??} __hs_run=
set --
printf '\036%sready\n' "$__hs_token" >&2
printf '\036%sready\n' "$__hs_token"

# The job is assignments. The run's id is the last, so one that was cut short does not run.
read -r __hs_line || exit
eval "$__hs_line"
[ -n "$__hs_run" ] || exit
unset __hs_line

[ -O "$__hs_folder" ] || mkdir -m 700 "$__hs_folder" || exit 125
echo "$$ $__hs_run" >"$__hs_folder/run"
printf '\036%sreport\n' "$__hs_token" >"$__hs_report"

# Where the daemon can read FIFOs of this sandbox itself, the output need not pass through the relays.
if [ -n "$__hs_shortcut" ] && [ -w "$__hs_shortcut.stdout" ] && [ -w "$__hs_shortcut.stderr" ]; then
  exec >"$__hs_shortcut.stdout" 2>"$__hs_shortcut.stderr"
fi

# Short input comes with the job, as a format. The rest comes through a FIFO, from a second channel.
if [ -n "$__hs_input" ]; then
  # shellcheck disable=SC2059
  [ -z "$__hs_input_format" ] || printf "$__hs_input_format" >"$__hs_input" || exit 125
  exec <"$__hs_input" || exit 125
  rm -f "$__hs_input"
  unset __hs_input_format
else
  exec </dev/null
fi
