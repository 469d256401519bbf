import re
from typing import Literal

from snaffle import ToolError


def next_version(version: str, part: Literal["major", "minor", "patch"] = "patch") -> str:
    """The version that follows MAJOR.MINOR.PATCH."""
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        raise ToolError(f"{version!r} is not a version. Write it as in 1.4.2.")
    major, minor, patch = map(int, version.split("."))
    after = {"major": (major + 1, 0, 0), "minor": (major, minor + 1, 0), "patch": (major, minor, patch + 1)}
    return ".".join(map(str, after[part]))
