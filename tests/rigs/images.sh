# shellcheck shell=bash
# Root file systems for test images, made from the host's own files so that no registry is needed.

rig_skeleton() {
    rm -rf "$1"
    mkdir -p "$1"/{etc,root,home,var,usr/bin,usr/lib,usr/lib64}
    mkdir -m 1777 "$1/tmp" "$1/var/tmp"
    ln -s usr/bin usr/lib usr/lib64 "$1"
    printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/:/bin/sh >"$1/etc/passwd"
    printf '%s\n' root:x:0: nogroup:x:65534: >"$1/etc/group"
}

# rig_copy_programs FOLDER FILE…: with the libraries that they load.
rig_copy_programs() {
    local folder=$1
    shift
    { printf '%s\n' "$@" && { ldd "$@" 2>/dev/null || true; } | grep -oE '/[^ ]+\.so[^ :]*'; } | sort -u |
        tar -ch --hard-dereference -T - 2>/dev/null | tar -x --keep-directory-symlink -C "$folder"
}

# rig_busybox_root FOLDER: busybox and nothing else.
rig_busybox_root() {
    local applet
    rig_unpack busybox-static
    rig_skeleton "$1"
    cp "$(find "$RIG/busybox-static" -type f -path '*/bin/busybox')" "$1/bin/busybox"
    for applet in $("$1/bin/busybox" --list); do
        [ "$applet" = busybox ] || ln -s busybox "$1/bin/$applet"
    done
}

# rig_bash_root FOLDER: what a slim Debian image has. Like one, it has no `ps`.
rig_bash_root() {
    local files
    rig_skeleton "$1"
    mapfile -t files < <(dpkg -L bash dash coreutils diffutils findutils grep gzip sed tar | grep -E '^(/usr)?/bin/.')
    rig_copy_programs "$1" "${files[@]}" /usr/bin/awk /usr/bin/setsid
}

# rig_python_root FOLDER: that, and Debian's Python.
rig_python_root() {
    local library
    rig_install python3
    rig_bash_root "$1"
    library=/usr/lib/$(basename "$(readlink -f /usr/bin/python3)")
    tar -c --exclude test --exclude 'config-*' --exclude sitecustomize.py "$library" 2>/dev/null | tar -x -C "$1"
    rig_copy_programs "$1" /usr/bin/python3 "$library"/lib-dynload/*.so
    ln -s python3 "$1/usr/bin/python"
}

# rig_git_root FOLDER: that, and git without its network helpers.
rig_git_root() {
    rig_install git
    rig_python_root "$1"
    rig_copy_programs "$1" /usr/bin/git /usr/share/git-core/templates
}
