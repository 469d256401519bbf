#!/bin/bash
# Builds the starting state in this script's folder. Dates are fixed, so commit ids are the same in every build.
set -eu
cd "$(dirname "$0")"
rm .setup.sh
umask 022
export TZ=UTC LC_ALL=C.UTF-8 PYTHONDONTWRITEBYTECODE=1 GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
export GIT_{AUTHOR,COMMITTER}_NAME=Developer GIT_{AUTHOR,COMMITTER}_EMAIL=developer@example.invalid
clock=1700000000
tick() { clock=$((clock + 3600)); export GIT_AUTHOR_DATE="$clock +0000" GIT_COMMITTER_DATE="$clock +0000"; }
# put FILE LINE...
put() { mkdir -p -- "$(dirname -- "$1")"; printf '%s\n' "${@:2}" > "$1"; }
repo() {
    git init -q -b main
    git config user.name Developer
    git config user.email developer@example.invalid
    # With these old dates, an automatic clean-up would expire reflogs that a task may need.
    git config gc.auto 0
    tick
}
# commit MESSAGE [OPTION...]
commit() { tick; git add -A; git commit -q -m "$@"; }

