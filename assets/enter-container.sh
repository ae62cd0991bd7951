# shellcheck shell=sh disable=SC3067
# Gives a program in a container what a login would, and becomes it: GIT_CONFIG MORE_PATH PROGRAM…

# Apptainer says C where nothing was chosen.
[ "${LANG:-C}" != C ] || export LANG=C.UTF-8
export PATH="${HOME%/}/.local/bin:${2:+$2:}$PATH"

# As git's system config, so that the image's, the repository's and what a run sets all still count.
if [ -n "$1" ]; then
  for hs_base in /var/tmp /tmp /dev/shm; do
    hs_folder=$hs_base/.hermes-sandbox-git
    [ -d "$hs_folder" ] || mkdir "$hs_folder" || continue
    [ ! -h "$hs_folder" ] || continue
    [ -O "$hs_folder" ] || continue
    hs_draft=$hs_folder/draft.$$
    { printf '%s' "$1" >"$hs_draft" && mv -f "$hs_draft" "$hs_folder/person"; } || continue
    [ -s "$hs_folder/config" ] ||
      printf '[include]\n\tpath = %s\n' "${GIT_CONFIG_SYSTEM:-/etc/gitconfig}" person >"$hs_folder/config"
    export GIT_CONFIG_SYSTEM="$hs_folder/config"
    break
  done 2>/dev/null
fi
shift 2
exec "$@"
