# shellcheck shell=sh
# Gives every version of Hermes Agent `hermes setup` with the hermes-sandbox wizard,
# `hermes config set sandbox NAME` and `hermes --sandbox NAME`. For sh, bash and zsh.
hermes() (
    sandbox=hermes-sandbox
    chosen='' profile='' left=$#
    while [ "$left" -gt 0 ]; do
        word=$1 left=$((left - 1))
        shift
        case $word in
            --sandbox=*) chosen=${word#*=} ;;
            --profile=*) profile=${word#*=} ;;
            --sandbox | --profile | -p)
                if [ "$left" = 0 ]; then
                    echo "hermes: $word needs a name." >&2
                    exit 2
                fi
                if [ "$word" = --sandbox ]; then chosen=$1; else profile=$1; fi
                left=$((left - 1))
                shift
                ;;
            *) set -- "$@" "$word" ;;
        esac
    done

    # Runs hermes-sandbox in the same profile as Hermes.
    ours() {
        case $profile in
            '') "$sandbox" "$@" ;;
            default) HERMES_HOME=${HERMES_HOME:-$HOME/.hermes} "$sandbox" "$@" ;;
            *) HERMES_HOME=${HERMES_HOME:-$HOME/.hermes}/profiles/$profile "$sandbox" "$@" ;;
        esac
    }
    # Chooses a backend and links Hermes, so there is no need to advise that.
    choose() {
        (export HERMES_SANDBOX_LINKING=1 && ours "$@") && ours integrate hermes --quiet
    }
    theirs() {
        if [ -n "$profile" ]; then set -- -p "$profile" "$@"; fi
        command hermes "$@"
    }

    if [ -n "$chosen" ]; then
        # An unknown name stops here, and so does a Hermes that could not be linked.
        ours --backend "$chosen" check true >/dev/null && ours integrate hermes --quiet || exit
        export HERMES_SANDBOX_BACKEND="$chosen"
    fi
    case "$#:${1:-} ${2:-} ${3:-}" in
        '1:setup  ')
            choose setup && theirs setup model && theirs setup gateway && theirs setup tools
            ;;
        '2:setup terminal ' | '2:setup sandbox ') choose setup ;;
        '4:config set sandbox') choose config set sandbox "$4" ;;
        '3:config get sandbox') ours config get sandbox ;;
        *) theirs "$@" ;;
    esac
)
