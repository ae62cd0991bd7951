# shellcheck shell=sh disable=SC2016,SC2034,SC2089,SC2090,SC2154,SC3044
# Puts a fresh shell into a session's state, and arranges for the state to be reported when it exits.
# `executor::session` sets the __hs_ variables above this text, runs the command below it, and reads the report:
# a series of NUL name NUL content. Only builtins are used, so this starts no process.

command cd -- "$__hs_cwd" 2>/dev/null || {
  printf '\000missing\000' >>"$__hs_report"
  exit 125
}
eval "$__hs_variables" 2>/dev/null
unset __hs_variables
[ -z "${BASH_VERSION-}" ] || command shopt -s expand_aliases

# These are text rather than functions, so that they are no part of the state. `\command` gets past the
# session's own aliases and functions.
__hs_save=
if [ -n "$__hs_keeps_state" ]; then
  __hs_describe='\command printf "\000cwd\000"; \command pwd
    \command printf "\000umask\000"; \command umask
    \command printf "\000exports\000"; \export -p
    \command printf "\000aliases\000"; \command alias'
  [ -z "${BASH_VERSION-}" ] || __hs_describe=$__hs_describe'
    \command printf "\000options\000"; \command shopt -s
    \command printf "\000functions\000"; \command declare -f'
  eval "$__hs_describe" 2>/dev/null >>"$__hs_report"
  # A report that the command has deleted is not begun again halfway.
  __hs_save='__hs_save=; \set +euvx
    \command test -s "$__hs_report" &&
      { \eval "$__hs_describe"; \command printf "\000end\000"; } >>"$__hs_report"'
  # For `exit` and `set -e`. A command that ends normally is saved even if it has replaced this trap.
  trap '{ \eval "$__hs_save"; } 2>/dev/null' EXIT
fi
[ -z "$__hs_prelude" ] || command eval "$__hs_prelude" 2>/dev/null
