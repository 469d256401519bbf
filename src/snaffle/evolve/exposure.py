"""The ledger of which campaigns have opened which sealed tasks. It outlives any campaign's folder."""

import fcntl
from collections.abc import Collection
from pathlib import Path

import msgspec

from snaffle.core.errors import SnaffleError
from snaffle.core.formats import refuse_newer
from snaffle.core.host import Host


class _Entry(msgspec.Struct):
    version: int
    campaign: str
    split: str
    tasks: list[str]  # their hashes


def ledger(host: Host) -> Path:
    return host.state_dir / "evolve" / "exposures.jsonl"


def expose(host: Host, campaign: str, split: str, tasks: Collection[str]) -> int:
    """Record a use of these tasks, and count the other campaigns that have used any of them, in any split."""
    path = ledger(host)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        whole = file.read().rpartition(b"\n")
        for line in whole[0].split(b"\n"):
            refuse_newer(line, path)
        try:
            entries = msgspec.json.Decoder(_Entry).decode_lines(whole[0])
        except (ValueError, RecursionError) as error:
            raise SnaffleError(f"{path} is damaged ({error}). Mend or remove the bad line.") from None
        mine = _Entry(1, campaign, split, sorted(tasks))
        if mine not in entries:
            file.truncate(len(whole[0] + whole[1]))
            file.write(msgspec.json.encode(mine) + b"\n")
    return len({e.campaign for e in entries if e.campaign != campaign and set(e.tasks) & set(tasks)})
