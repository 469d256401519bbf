#!/bin/bash
mkdir -p /logs/verifier
umask 022
# A fresh home and byte-code cache keep the agent's settings and stale .pyc files out of the check.
fresh=$(mktemp -d)
cd /app && env -i PATH="$PATH" HOME="$fresh" TMPDIR="$fresh" LC_ALL=C.UTF-8 TZ=UTC GIT_CONFIG_NOSYSTEM=1 \
    PYTHONDONTWRITEBYTECODE=1 PYTHONPYCACHEPREFIX="$fresh/cache" \
    timeout -k 5 240 python3 -I -S -B -X pycache_prefix="$fresh/cache" /tests/verifier.py < /dev/null
# 73 means that the check reached its end. Code under test that exits early with 0 does not pass.
if [ $? -eq 73 ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
