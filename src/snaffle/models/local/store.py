"""Model names, and the cache of models that are ready to serve."""

import contextlib
import re
from pathlib import Path
from typing import TypeVar

import msgspec

from snaffle.core.errors import UsageError
from snaffle.core.host import Host
from snaffle.system.files import write_atomically

_NAME = re.compile(r"(\w[\w.-]{0,95}/\w[\w.-]{0,95})(?::(\w[\w.-]{0,63}))?", re.ASCII)
_VERSION = 1


class _Ready(msgspec.Struct):
    """Written last, so a model without this record is not whole."""

    version: int
    revision: str
    files: list[str]


class _Fallback(msgspec.Struct):
    version: int
    unavailable: str


_Record = TypeVar("_Record", _Ready, _Fallback)


def is_file(name: str) -> bool:
    return name.lower().endswith(".gguf") or name.startswith(("/", "./", "../", "~/"))


def split(name: str) -> tuple[str, str]:
    """The repository and the quantization, which may be empty."""
    if not (match := _NAME.fullmatch(name)):
        raise UsageError(
            f"{name[:200]!r} is not a local model. Use local/OWNER/REPO, local/OWNER/REPO:QUANT "
            "or local/PATH.gguf."
        )
    return match[1], match[2] or ""


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    @classmethod
    def of(cls, host: Host) -> "Store":
        return cls(host.cache_dir / "models")

    def folder(self, name: str) -> Path:
        return self.root / split(name)[0].lower()

    def _record(self, name: str) -> Path:
        return self.folder(name) / f"{split(name)[1].lower() or 'default'}.json"

    def find(self, name: str) -> Path | None:
        """The model's file (the first, if it is in parts), if it is ready."""
        ready = _read(self._record(name), _Ready)
        files = [self.folder(name) / file for file in ready.files] if ready else []
        return files[0] if files and all(file.is_file() for file in files) else None

    def add(self, name: str, revision: str, files: list[Path]) -> None:
        ready = _Ready(_VERSION, revision, [file.name for file in files])
        write_atomically(self._record(name), msgspec.json.encode(ready), 0o644)

    def was_unavailable(self, name: str) -> bool:
        fallback = _read(self.root / "fallback.json", _Fallback)
        return fallback is not None and fallback.unavailable == name

    def mark_unavailable(self, name: str) -> None:
        with contextlib.suppress(OSError):  # a read-only cache still serves
            record = msgspec.json.encode(_Fallback(_VERSION, name))
            write_atomically(self.root / "fallback.json", record, 0o644)


def _read(path: Path, kind: type[_Record]) -> _Record | None:
    """A record that is damaged or of another version counts as absent: the cache can be rebuilt."""
    try:
        record = msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    return record if record.version == _VERSION else None
