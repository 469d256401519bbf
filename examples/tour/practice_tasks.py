"""Fifty one-command tasks in Harbor's format: the fewest on which a campaign can prove a gain."""

SPLITS = ["dev"] * 10 + ["gate"] * 20 + ["test"] * 20


def write_tasks(folder):
    for number, split in enumerate(SPLITS, 1):
        files = {
            "instruction.md": f"Write the numbers from 1 to {number} to numbers.txt, one on each line.\n",
            "task.toml": f'[metadata]\nsplit = "{split}"\nhost_tools = ["bash"]\n'
            '[environment]\nnetwork_mode = "no-network"\n',
            "environment/Dockerfile": "FROM debian:bookworm\nWORKDIR /app\n",
            "solution/solve.sh": f"#!/bin/bash\nseq {number} > numbers.txt\n",
            "tests/test.sh": f'#!/bin/bash\nif [ "$(cat /app/numbers.txt)" = "$(seq {number})" ]\n'
            "then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n",
        }
        for name, text in files.items():
            path = folder / f"count-to-{number:02}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
