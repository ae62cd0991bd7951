# shellcheck shell=sh
# Keeps the marks of our sandboxes on an SSH host: VERB OWNER ID [COMMAND…].
# A sandbox there is a one-word file, and the processes whose environment carries its id.
verb=$1 marks=$HOME/.hermes-sandbox/sandboxes/$2 id=$3 mirrors=$HOME/.hermes-sandbox/mirrors
shift 3

members() {
    if [ -r /proc/self/environ ]; then
        grep -lsF "HERMES_SANDBOX_ID=$id" /proc/[0-9]*/environ | cut -d/ -f3
    else
        # Joined inside awk, so that it does not find its own arguments.
        ps -xwwE -o pid,command | awk -v id="$id" 'index($0, "HERMES_SANDBOX_ID" "=" id) { print $1 }'
    fi
}

end_members() {
    for signal in TERM KILL KILL; do
        pids=$(members)
        [ -n "$pids" ] || break
        # shellcheck disable=SC2086
        kill -s $signal $pids 2>/dev/null
        sleep 0.2 2>/dev/null || sleep 1
    done
}

case $verb in
    enter)
        # A home that cannot be written, or is full, still runs commands.
        { [ -d "$marks" ] || (umask 077 && mkdir -p "$marks"); echo running >"$marks/$id"; } 2>/dev/null
        export HERMES_SANDBOX_ID="$id"
        exec "$@"
        ;;
    list)
        for mark in "$marks"/*; do
            if [ -f "$mark" ]; then printf '\nsandbox %s %s\n' "${mark##*/}" "$(cat "$mark")"; fi
            if [ -d "$mirrors/${mark##*/}" ]; then printf 'mirror %s\n' "${mark##*/}"; fi
        done
        ;;
    stop)
        end_members
        if [ -f "$marks/$id" ]; then echo stopped >"$marks/$id"; fi
        ;;
    remove)
        end_members
        # A run can write a mark, so an id that is listed may be any text.
        case $id in '' | *[!0-9a-f]*) ;; *)
            rm -rf "${mirrors:?}/$id" 2>/dev/null || { chmod -R u+rwx "$mirrors/$id" && rm -rf "${mirrors:?}/$id"; } || exit
            ;;
        esac
        rm -f "$marks/$id" || exit
        rmdir "$marks" 2>/dev/null || true
        ;;
esac
