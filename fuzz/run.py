"""Fuzzes one parser with atheris, and saves one input for each different failure.

pip install atheris; python fuzz/run.py TARGET --out FOLDER [--seconds 60]
It exits 1 if it found any. The folder keeps the corpus for the next run.
"""

import argparse
import json
import os
import random
import signal
import sys
import time
import traceback
from pathlib import Path

import atheris
from seeds import seeds

with atheris.instrument_imports(include=["snaffle"]):
    from targets import TARGETS

_SLOWEST = 2.0  # seconds of CPU for one input. Linear work on the largest takes a small part of that.
_PUMPED_BYTES = 100_000
_ODD_VALUES = [None, True, 0, 1, -1, 1.5, 10**30, "", "x", "\ud83d", "\0", [], {}, [None], [{}], {"type": 1}]


class TooSlow(BaseException):
    pass


def _too_slow(number, frame):
    raise TooSlow


def _change_a_value(line, chance):
    """Bytes changed at random seldom stay JSON, and so would not get past the first check."""
    start = line.index(b"{")
    places, root = [], [json.loads(line[start:])]
    for holder in (holders := [root]):
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            holders += [holder[key]] if isinstance(holder[key], dict | list) else []
    (holder, key), (other, other_key) = chance.choice(places), chance.choice(places)
    if chance.random() < 0.2 and holder is not root:
        del holder[key]
    else:
        holder[key] = chance.choice([json.loads(json.dumps(other[other_key])), chance.choice(_ODD_VALUES)])
    return line[:start] + json.dumps(root[0]).encode()


def mutate(data, size, seed):
    chance, lines = random.Random(seed), data.split(b"\n")
    at, roll = chance.randrange(len(lines)), chance.random()
    if roll < 0.5:
        try:
            lines[at] = _change_a_value(lines[at], chance)
        except (ValueError, RecursionError):
            return atheris.Mutate(data, size)
    elif roll < 0.6:
        lines[at : at + 1] = chance.choice([[], [lines[at], chance.choice(lines)]])
    else:
        return atheris.Mutate(data, size)
    return b"\n".join(lines)[:size]


def pumped(data, chance):
    """The input with one stretch repeated, since only a long input shows work that is worse than linear."""
    start = chance.randrange(len(data))
    if chance.random() < 0.3:
        start = data.rfind(b"\n", 0, start) + 1
        piece = b"".join(data[start:].splitlines(keepends=True)[: chance.randint(1, 3)])
    else:
        piece = data[start : start + chance.choice([1, 1, 2, 5, 12])]
    return data[:start] + piece * (_PUMPED_BYTES // len(piece)) + data[start:]


class Campaign:
    def __init__(self, name, folder, seconds):
        self._name, self._folder, self._seconds = name, folder, seconds
        self._began, self._pumping = time.process_time(), 0.0
        self._chance, self._inputs, self._found = random.Random(0), 0, set()

    def one(self, data):
        self._try(data)
        now = time.process_time()
        if data and self._pumping < (now - self._began) / 3:
            self._try(pumped(data, self._chance))
            self._pumping += time.process_time() - now
        if now - self._began > self._seconds:
            print(f"{self._name}: {self._inputs:,} inputs, {len(self._found)} findings", flush=True)
            os._exit(bool(self._found))  # libFuzzer can stop only by the wall clock.

    def _try(self, data):
        self._inputs += 1
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, _SLOWEST)
            TARGETS[self._name](data)
        except (Exception, TooSlow) as error:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            frames = traceback.extract_tb(error.__traceback__)
            frame = [f for f in frames if "snaffle" in f.filename or "targets" in f.filename][-1]
            where = f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if where not in self._found:
                self._found.add(where)
                (self._folder / where).write_bytes(data)
                print(f"{self._folder / where}: {str(error)[:100]} | {frame.line}", flush=True)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time")
    options = parser.parse_args()
    folder = options.out / options.target
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds(options.target)):
        (corpus / f"seed-{number}").write_bytes(seed)
    signal.signal(signal.SIGVTALRM, _too_slow)
    flags = [
        sys.argv[0],
        str(corpus),
        "-verbosity=0",
        "-max_len=20000",
        "-report_slow_units=600",
        f"-artifact_prefix={folder}/",
    ]
    atheris.Setup(flags, Campaign(options.target, folder, options.seconds).one, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
