# shellcheck shell=sh disable=SC3067
# What runs on an allocation's first node: VERB ID [ARGUMENT…].
# The sandbox's processes are those whose environment carries its id. This script's own do not.
verb=$1 id=$2 places=/tmp/.hermes-sandbox-${SLURM_JOB_ID:?}
shift 2

fail() { echo "$*" >&2; exit 1; }
has() { command -v "$1" >/dev/null; }

# A job that a run has submitted inherits our variables, and may land on this node. It is not ours.
carrying() {
    grep -lszxF "$1" /proc/[0-9]*/environ | xargs grep -lszxF "SLURM_JOB_ID=$SLURM_JOB_ID" /dev/null | cut -d/ -f3
}

# The steps for input and output, which slurm-submit.sh explains, meet in a folder of named pipes. Either may come first.
meet() {
    place=$places-$1
    mkdir -m 700 "$place" 2>/dev/null
    { [ ! -h "$place" ] && [ -O "$place" ]; } || fail "Could not make $place on the node"
    mkfifo "$place/in" "$place/out" "$place/err" 2>/dev/null
}

# A step is told of one task on one node. A launcher must see the whole allocation, as it would in a batch script.
take_the_jobs_variables() {
    own=$(for pid in $(carrying "HERMES_SANDBOX_HOLD=$id"); do tr '\n\0' ' \n' <"/proc/$pid/environ" && break; done 2>/dev/null)
    [ -n "$own" ] || return 0
    # shellcheck disable=SC2046
    unset $(env | sed -n 's/^\(SLURM_[A-Z0-9_]*\)=.*/\1/p')
    while IFS= read -r setting; do
        case $setting in SLURM_*=*) export "${setting?}" ;; esac
    done <<END
$own
END
}

# IMAGE COMMAND…
become() {
    image=$1
    shift
    [ -n "$image" ] || exec "$@"
    case $image in \~/*) image=$HOME/${image#??} ;; esac
    if ! has apptainer && ! has singularity; then
        # shellcheck disable=SC2016
        PATH=$PATH:$(bash -lc 'module load apptainer || module load singularity; printf "\n%s" "$PATH"' </dev/null 2>/dev/null | tail -n 1)
    fi
    runtime=$(command -v apptainer || command -v singularity) ||
        fail "Neither apptainer nor singularity is on the node's PATH, or among its modules"
    set -- "$image" "$@"
    if [ -n "${CUDA_VISIBLE_DEVICES-}" ] && [ -e /dev/nvidiactl ]; then set -- --nv "$@"; fi
    if [ -n "${ROCR_VISIBLE_DEVICES-}" ] && [ -e /dev/kfd ]; then set -- --rocm "$@"; fi
    exec "$runtime" --silent exec --home "$HOME" --pwd "$HOME" "$@"
}

case $verb in
    hold)
        # SECONDS. The batch script: it gives the allocation back once the sandbox has been empty for so long.
        # Started again with a mark, so that a step can find its variables.
        [ "${HERMES_SANDBOX_HOLD-}" = "$id" ] || HERMES_SANDBOX_HOLD=$id exec /bin/sh "$0"
        # A step whose partner never came leaves its pipes.
        trap 'rm -rf "$places"-*' EXIT
        # Not every cluster tracks a process that has lost its parent.
        trap 'kill -s KILL $(carrying "HERMES_SANDBOX_ID=$id") 2>/dev/null; exit 143' TERM
        connecting=120 pause=1
        left=$connecting
        while [ "$left" -gt 0 ]; do
            sleep $pause &
            wait
            left=$((left - pause))
            if [ -n "$(carrying "HERMES_SANDBOX_TRIAL=$id")" ]; then
                left=$connecting
            elif [ -n "$(carrying "HERMES_SANDBOX_ID=$id")" ]; then
                left=$1 pause=$(($1 / 30 + 1))
            fi
        done
        ;;
    try)
        # TOKEN IMAGE
        meet "$1"
        rm -r "$place"
        export HERMES_SANDBOX_TRIAL="$id"
        become "$2" /bin/sh -c :
        ;;
    serve)
        # TOKEN IMAGE COMMAND…
        token=$1
        shift
        meet "$token"
        exec 3<&0
        tee "$place/in" <&3 3<&- &
        exec 3<&- <"$place/in" >"$place/out" 2>"$place/err"
        rm -r "$place"
        (take_the_jobs_variables && export HERMES_SANDBOX_ID="$id" HERMES_SANDBOX_STEP="$token" && become "$@")
        exec </dev/null >/dev/null 2>&1
        # The end of a step would end the background jobs that it started.
        pause=1
        while [ -n "$(carrying "HERMES_SANDBOX_STEP=$token")" ]; do
            sleep $pause
            pause=5
        done
        ;;
    relay)
        # TOKEN
        meet "$1"
        exec 3<&0
        cat <&3 >/dev/null 2>&1 &
        exec 3<"$place/out" 4<"$place/err"
        cat <&4 >&2 &
        cat <&3
        wait $!
        ;;
esac
