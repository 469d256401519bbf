#!/bin/bash
mkdir -p /logs/verifier
# A workspace that cannot be put back in order scores 0.
python3 -I -S -B /tests/verifier.py < /dev/null || echo 0 > /logs/verifier/reward.txt
