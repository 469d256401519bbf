"""What a script can tell the model to do with one request."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

OVERFLOW = "context_length_exceeded"


@dataclass(frozen=True)
class Call:
    """A tool call. Arguments given as a string are sent as they are, valid JSON or not.

    Only the Responses protocol has the other kinds: `custom` takes the tool's raw input, and
    `apply_patch` takes the operation (`type`, `path`, `diff`).
    """

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    kind: Literal["function", "custom", "apply_patch"] = "function"
    id: str | None = None

    @property
    def raw(self) -> str:
        if isinstance(self.arguments, str):
            return self.arguments
        return json.dumps(dict(self.arguments), ensure_ascii=False)

    @property
    def parsed(self) -> dict[str, Any] | None:
        """The arguments, if they are a JSON object."""
        try:
            value = json.loads(self.raw or "{}")
        except ValueError:
            return None
        return value if isinstance(value, dict) else None


@dataclass(frozen=True)
class Answer:
    """A whole reply. `stop` is "length", "refusal" or one of the protocol's own stop reasons."""

    text: str = ""
    calls: Sequence[Call] = ()
    reasoning: str = ""
    stop: str | None = None
    input_tokens: int | None = None


@dataclass(frozen=True)
class Failure:
    """An error in the shape of the request's protocol. With `after`, it arrives inside a stream."""

    status: int = 500
    message: str = "The scripted model failed."
    headers: Mapping[str, str] = field(default_factory=dict)
    code: str | None = None
    after: Answer | None = None

    @classmethod
    def overflow(cls) -> "Failure":
        """The request does not fit the context window, in each service's words."""
        return cls(400, "", code=OVERFLOW)

    @classmethod
    def in_stream(cls, message: str = "Overloaded", code: str | None = None, after: str = "") -> "Failure":
        """HTTP 200, the text `after`, and then an error event."""
        return cls(503, message, code=code, after=Answer(after))


@dataclass(frozen=True)
class Cut:
    """The answer without its terminal marker. The connection drops, or with `clean` the body just ends."""

    answer: Answer | str
    clean: bool = False


@dataclass(frozen=True)
class Slow:
    """The answer, with `delay` seconds between its events."""

    answer: Answer | str
    delay: float = 0.05


@dataclass(frozen=True)
class Stall:
    """The start of `answer`, if any, then only keep-alives until the client leaves or the server closes."""

    answer: Answer | str = ""
    interval: float = 0.05


@dataclass(frozen=True)
class Raw:
    """Exact bytes, each chunk in a write of its own."""

    chunks: Sequence[bytes] | bytes
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


Step = str | Answer | Failure | Cut | Slow | Stall | Raw
