#!/bin/bash
set -eu
cd /app
export LC_ALL=C.UTF-8 PYTHONDONTWRITEBYTECODE=1 GIT_EDITOR=true
# swap FILE OLD NEW: replace literal text, which must be there.
swap() {
    local text
    text=$(cat "$1"; echo .)
    [[ $text == *"$2"* ]] || { echo "not in $1: $2" >&2; return 1; }
    text=${text//"$2"/"$3"}
    printf %s "${text%.}" > "$1"
}

