# shellcheck shell=sh
# Speaks to Slurm, on a login node or this machine: VERB OWNER ID [ARGUMENT…].
# A sandbox is a mark in the home and, while it runs, a job whose name is its label.
# A login may print lines of its own, so ours start with `hs-`.
verb=$1 owner=$2 id=$3
shift 3
marks=$HOME/.hermes-sandbox/slurm/$owner name=hermes-sandbox-$owner-$id user=$(id -u)
cd "$HOME" 2>/dev/null || cd / || exit

# A profile may set these, which would hide jobs, prompt, or change what srun carries.
unset SQUEUE_ACCOUNT SQUEUE_LICENSES SQUEUE_NAMES SQUEUE_PARTITION SQUEUE_QOS SQUEUE_STATES SQUEUE_FORMAT2
unset SCANCEL_ACCOUNT SCANCEL_INTERACTIVE SCANCEL_PARTITION SCANCEL_QOS SCANCEL_STATE
unset SBATCH_ARRAY_INX SBATCH_WAIT SLURM_LABELIO

say() { printf '\nhs-%s\n' "$*"; }
fail() { echo "$*" >&2; exit 1; }
nap() { sleep "$1" 2>/dev/null || sleep 1; }
queue() { SLURM_TIME_FORMAT=%s squeue --all --noheader --format='hs-job %i|%T|%L|%S|%B|%j|%r' "$@"; }
own_jobs() { queue --user="$user" --name="$name" "$@"; }
cancel() { scancel --quiet --user="$user" --name="$name" "$@"; }

step() {
    exec srun --jobid="$job" --nodelist="$node" --overlap --nodes=1 --ntasks=1 --cpu-bind=none --mpi=none \
        --export=ALL --quiet "$@"
}

# Otherwise output is held until a newline. The terminal that this makes of stdout changes no byte.
stream() { step --input=all --unbuffered "$@"; }

# Before that, steps that overlap cannot share memory or a GPU, and one of our two would wait for the other.
require_version() {
    version=$(sbatch --version 2>/dev/null)
    case ${version##* } in
        [0-9].* | 1[0-9].* | 2[01].*) fail "This is $version, and 22.05 or later is needed" ;;
    esac
}

require_image() {
    case $1 in
        /*) [ -e "$1" ] ;;
        \~/*) [ -e "$HOME/${1#??}" ] ;;
    esac || fail "There is no image at $1"
}

# Less and less often, as the controller is shared.
follow() {
    polls=0
    while :; do
        if said=$(queue --states=all --jobs="$job" 2>&1); then echo "$said"; else say "unheard $(echo "$said" | tail -n 1)"; fi || exit
        polls=$((polls + 1))
        if [ $polls -le 6 ]; then nap 0.3; elif [ $polls -le 20 ]; then nap 1; elif [ $polls -le 40 ]; then nap 4; else nap 15; fi
    done
}

[ "$verb" = launch ] || echo
case $verb in
    submit)
        # IMAGE BATCH_SCRIPT OPTION…
        require_version
        require_image "$1"
        batch=$2
        shift 2
        # A home that is full still runs commands.
        { (umask 077 && mkdir -p "$marks") && true >"$marks/$id"; } 2>/dev/null
        trap 'is_abandoned=1' HUP INT TERM
        said=$(printf %s "$batch" | sbatch "$@" --parsable --job-name="$name" --export=ALL --no-requeue --output=/dev/null 2>&1)
        job=$(echo "$said" | sed -n 's/^\([0-9][0-9]*\)\(;.*\)\{0,1\}$/\1/p' | tail -n 1)
        [ -n "$job" ] || { cancel 2>/dev/null; fail "${said:-sbatch named no job}"; }
        follow &
        # The end of stdin cancels the job, however the daemon or its connection came to an end.
        [ -n "${is_abandoned-}" ] || read -r answer
        kill $! 2>/dev/null
        [ "${answer-}" = keep ] || exec scancel --quiet "$job"
        ;;
    current)
        # One that still waits has lost its caller, and is being cancelled.
        cancel --state=PENDING && own_jobs --states=all || exit
        ;;
    fate)
        # JOB. The controller forgets a job after some minutes, and not every cluster keeps accounts.
        queue --states=all --jobs="$1" 2>/dev/null | grep . ||
            sacct --allocations --noheader --parsable2 --format=JobID,State --jobs="$1" 2>/dev/null | sed 's/^/hs-job /'
        ;;
    try)
        # JOB NODE COMMAND…
        job=$1 node=$2
        shift 2
        (step --input=none "$@" </dev/null) || exit
        ;;
    launch)
        # JOB NODE NODE_SCRIPT TOKEN IMAGE COMMAND…
        # Slurm sends a kilobyte at a time under Nagle's algorithm, so a stream keeps waiting 40 ms for a delayed
        # acknowledgement. Data that goes back carries one at once. So input and output have a step each, whose
        # receiving end echoes what it gets, and whose sending end discards the echo.
        job=$1 node=$2 script=$3
        shift 3
        loop=$(mktemp -d) && mkfifo "$loop/echo" || exit
        exec 3<&0 </dev/null
        trap 'rm -rf "$loop"' EXIT
        trap exit HUP TERM
        (
            # Before anything can fail, or tee would wait for a reader for ever.
            exec 4<"$loop/echo"
            stream --job-name=output /bin/sh -c "$script" sh relay "$id" "$1" <&4 3<&- 4<&- &
            output=$!
            exec 4<&-
            (
                exec <&3 3<&- >/dev/null 2>"$loop/said"
                # Without it, the other step would wait for ever. An srun that is starting may lose a milder signal.
                trap '[ $? = 0 ] || [ ! -d "$loop" ] || kill -s KILL "$output" 2>/dev/null' EXIT
                (stream --job-name=input /bin/sh -c "$script" sh serve "$id" "$@")
            ) &
            # The shell would report the kill, which is not the cause.
            wait "$output" 2>/dev/null
        ) | (
            # The last of the output may come after srun has stopped reading.
            trap '' PIPE
            exec tee "$loop/echo" 3<&- 2>/dev/null
        )
        cat "$loop/said" >&2
        exit
        ;;
    list)
        # MIRRORS
        queue --user="$user" || exit
        for mark in "$marks"/*; do
            if [ -f "$mark" ]; then say "mark ${mark##*/}"; fi
            if [ -d "$HOME/${1:?}/${mark##*/}" ]; then say "mirror ${mark##*/}"; fi
        done
        ;;
    release)
        cancel || exit
        ;;
    remove)
        # MIRRORS
        cancel || exit
        mirror=$HOME/${1:?}/${id:?}
        if [ -e "$mirror" ]; then
            # Its processes may still be writing there.
            for pause in 0.1 0.2 0.5 1 2 2 4; do
                [ -n "$(own_jobs)" ] || break
                nap $pause
            done
            rm -rf "$mirror" 2>/dev/null || { chmod -R u+rwx "$mirror"; rm -rf "$mirror"; } || exit
        fi
        rm -f "$marks/$id" || exit
        rmdir "$marks" 2>/dev/null
        ;;
    check)
        # IMAGE OPTION…
        require_version
        require_image "$1"
        shift
        said=$(printf '#!/bin/sh\n' | sbatch "$@" --test-only 2>&1) || fail "$said"
        say "version $version"
        ;;
esac
say "done"
