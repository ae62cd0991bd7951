# shellcheck shell=sh disable=SC1090,SC2016,SC2034,SC2089,SC2090,SC2154,SC3044,SC3047
# Puts a fresh shell into a session's state, and arranges for the state to be reported when it exits.
# `executor::session` sets the __hs_ variables, runs the command below this text, and reads the report: a series of
# NUL name NUL content. Only builtins are used, so this starts no process.

# The braces have it all read before any alias is defined.
{
  # The shell was kept from reading its start-up file. Read here, its output, options and traps can be dropped.
  __hs_startup=
  if [ -n "${__hs_bash_env-}" ]; then
    BASH_ENV=$__hs_bash_env
    unset __hs_bash_env
    [ -z "${BASH_VERSION-}" ] || eval "__hs_startup=\"$BASH_ENV\""
    case $__hs_startup in \~/*) __hs_startup=$HOME${__hs_startup#?} ;; esac
  fi
  [ -z "${ZSH_VERSION-}" ] || __hs_startup=${ZDOTDIR:-${HOME-}}/.zshenv
  if [ -f "$__hs_startup" ]; then
    printf '\000starting\000%s' "$__hs_startup" >>"$__hs_report"
    {
      . "$__hs_startup" || :
      set +aeuvxC
      trap - DEBUG EXIT ERR
      [ -z "${BASH_VERSION-}" ] || { trap - RETURN && set +f; }
    } </dev/null >/dev/null 2>&1
    printf '\000started\000' >>"$__hs_report"
  fi

  # Without this, zsh's `command` finds no builtin.
  __hs_use_builtins=
  [ -z "${ZSH_VERSION-}" ] || __hs_use_builtins='\builtin setopt posixbuiltins'
  eval "$__hs_use_builtins"
  command cd -- "$__hs_cwd" >/dev/null 2>&1 || {
    printf '\000missing\000' >>"$__hs_report"
    exit 125
  }
  eval "$__hs_given" 2>/dev/null
  unset __hs_given
  [ -z "${BASH_VERSION-}" ] || command shopt -s expand_aliases

  # These are text rather than functions, so that they are no part of the state. `\command` gets past the
  # session's own aliases and functions.
  __hs_save=
  if [ -n "$__hs_keeps_state" ]; then
    __hs_describe='\command printf "\000cwd\000"; \command pwd
      \command printf "\000umask\000"; \command umask
      \command printf "\000aliases\000"; \command alias'
    __hs_list='\export -p; \set'
    if [ -n "${BASH_VERSION-}" ]; then
      __hs_list='\command declare -p'
      __hs_describe=$__hs_describe'
        \command printf "\000directories\000"; \command dirs -l -p
        \command printf "\000options\000"; \command shopt -s
        \command printf "\000functions\000"; \command declare -f'
    elif [ -n "${ZSH_VERSION-}" ]; then
      __hs_list='for __hs_name __hs_kind in "${(@kv)parameters}"; do case $__hs_kind in
        (scalar*export*|integer*export*) \builtin print -r -- "export $__hs_name=${(qq)${(P)__hs_name}}" ;;
        (*special*|*hide*|*tied*|undefined) ;;
        (*) \builtin typeset -p -- "$__hs_name" ;;
        esac; done'
      __hs_describe=$__hs_describe'
        \command printf "\000functions\000"; \builtin functions'
    fi
    # Variables come last, as they alone can outgrow the report.
    __hs_describe=$__hs_describe'
      \command printf "\000variables\000"; \eval "$__hs_list"'
    eval "$__hs_describe" 2>/dev/null >>"$__hs_report"
    # A report that the command has deleted is not begun again halfway.
    __hs_save='__hs_save= __hs_command=; \set +euvx; \eval "$__hs_use_builtins"
      \command test -s "$__hs_report" &&
        { \eval "$__hs_describe"; \command printf "\000end\000"; } >>"$__hs_report"'
    # For `exit` and `set -e`. A command that ends normally is saved even if it has replaced this trap.
    trap '{ \eval "$__hs_save"; } 2>/dev/null' EXIT
  fi

  # This line gives way to the values that are too large to be listed above.
  __hs_rest
  # Bash lists variables in quadratic time, so those that we can name are first taken out of the way.
  [ -z "$__hs_many" ] || [ -z "${BASH_VERSION-}" ] ||
    __hs_list="(__hs_list=; \\command declare -p $__hs_many; \\command unset -v $__hs_many; \\command declare -p)"
  eval "$__hs_exports" 2>/dev/null
  [ -z "$__hs_prelude" ] || command eval "$__hs_prelude" 2>/dev/null
  unset __hs_exports __hs_many __hs_prelude
  [ -z "${ZSH_VERSION-}" ] || builtin unsetopt posixbuiltins
}
