"""Typed reading of the TOML that users write, with errors that name the file, line and nearest key."""

import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from snaffle.core.errors import UsageError, suggest
from snaffle.core.text import pasting_fault, read_user_text

T = TypeVar("T")


class TomlFile:
    """One parsed file. `version` is the newest format that the caller understands."""

    def __init__(self, text: str, source: object, version: int = 1) -> None:
        self.text, self.source = text, source
        try:
            self.data: dict[str, Any] = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            at = re.search(r"\(at line (\d+), column (\d+)\)$", str(error))
            pasted = at and pasting_fault(text, int(at[1]), int(at[2]))
            cause = f"{pasted} {at[0]}" if at and pasted else error
            raise UsageError(f"{source}: not valid TOML: {cause}.") from None
        except (RecursionError, ValueError):
            raise UsageError(f"{source}: a value is nested too deeply or too long. Simplify it.") from None
        found = self.data.get("version", 1)
        if type(found) is not int:
            raise self.error("version", f"write the version as a bare whole number: version = {version}")
        if not 1 <= found <= version:
            problem = f"format version {found!r} is unknown; this snaffle reads up to {version}."
            raise self.error("version", f"{problem} Upgrade snaffle, or correct the number.")

    @classmethod
    def read(cls, path: Path, version: int = 1) -> "TomlFile":
        return cls(read_user_text(path), path, version)

    def convert(self, kind: type[T], data: object = None) -> T:
        """The whole file, or `data` taken from it, as a typed value."""
        try:
            return msgspec.convert(self.data if data is None else data, kind)
        except msgspec.ValidationError as error:
            raise self.error(*explain(error, kind)) from None

    def error(self, key: str, problem: str) -> UsageError:
        """An error at the first line that uses a dotted key."""
        lines, at, found = self.text.split("\n"), 0, False
        for part in key.split("."):
            word = re.compile(rf"^[^#]*?(?<![\w-]){re.escape(part)}(?![\w-])")
            assigned = re.compile(word.pattern + r"[\"']?\s*[=.\]]")
            for pattern in (assigned, word):
                hit = next((n for n in range(at, len(lines)) if pattern.match(lines[n])), None)
                if part and hit is not None:
                    at, found = hit, True
                    break
        return UsageError(f"{self.source}{f', line {at + 1}' if found else ''}: {problem}")


def explain(error: msgspec.ValidationError, kind: type) -> tuple[str, str]:
    """The dotted key that a validation error is about, and a sentence on what is wrong with it."""
    problem, _, where = str(error).partition(" - at `")
    path = re.findall(r"\.(\w+)", where)
    shape = _shape_at(kind, path)
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        known = [field.encode_name for field in getattr(shape, "fields", ())]
        key = ".".join([*path, unknown[1]])
        return key, f"unknown key {key!r}. {suggest(unknown[1], known)}"
    key = ".".join(path)
    if choices := getattr(shape, "values", None):
        return key, f"{key}: choose from {', '.join(map(str, choices))}."
    problem = problem.replace(" | null", "").replace("`", "")
    if re.fullmatch(r"Expected (int|float|bool), got str", problem):
        problem += ". Write it without quotes"
    return key, f"{key + ': ' if key else ''}{problem[0].lower()}{problem[1:]}."


def _shape_at(kind: type, path: list[str]) -> Any:
    from msgspec import inspect

    def inner(shape: Any) -> Any:
        if isinstance(shape, inspect.UnionType):
            options = [inner(option) for option in shape.types]
            return next((o for o in options if hasattr(o, "fields") or hasattr(o, "values")), None)
        nested = next(
            (getattr(shape, a) for a in ("item_type", "value_type", "type") if hasattr(shape, a)), None
        )
        return shape if nested is None else inner(nested)

    shape = inner(inspect.type_info(kind))
    for name in path:
        fields = {field.encode_name: field.type for field in getattr(shape, "fields", ())}
        shape = inner(fields.get(name))
    return shape
