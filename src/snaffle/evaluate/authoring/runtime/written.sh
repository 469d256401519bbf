#!/bin/bash
mkdir -p /logs/verifier
# 73 means that the check reached its end. Code under test that exits early with 0 does not pass.
cd /app && timeout -k 5 120 python3 -I -B -c '
import os, runpy, sys
sys.path.append("/app")
try:
    runpy.run_path("/tests/check.py", run_name="__main__")
except SystemExit:
    sys.exit("The check exited before its end.")
sys.stdout.flush()
os._exit(73)' < /dev/null
if [ $? -eq 73 ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
