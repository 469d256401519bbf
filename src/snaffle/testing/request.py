"""One request as the scripted model saw it."""

import time
from dataclasses import dataclass, field
from typing import Any


class _Headers(dict[str, str]):
    """Names are kept in lower case and looked up in any."""

    def __getitem__(self, name: str) -> str:
        return super().__getitem__(name.lower())

    def __contains__(self, name: object) -> bool:
        return super().__contains__(str(name).lower())

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name.lower(), default)


@dataclass
class Request:
    protocol: str
    path: str
    headers: dict[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    json: Any = field(default=None, repr=False)
    model: str = ""
    stream: bool = False
    tools: list[str] = field(default_factory=list)
    messages: list[tuple[str, str]] = field(default_factory=list, repr=False)  # (role, text)
    rejected: str | None = None
    arrived: float = field(default_factory=time.monotonic, repr=False, compare=False)
    answered: float | None = field(default=None, repr=False, compare=False)  # when its reply was ready to go

    def __post_init__(self) -> None:
        self.headers = _Headers({name.lower(): value for name, value in self.headers.items()})

    @property
    def text(self) -> str:
        """The system prompt, messages, call arguments and results."""
        return "\n".join(text for _, text in self.messages)

    @property
    def last(self) -> str:
        """The text after the last assistant turn; before any, all but the system prompt."""
        roles = [role for role, _ in self.messages]
        starts = [index + 1 for index, role in enumerate(roles) if role == "assistant"]
        start = starts[-1] if starts else int(roles[:1] == ["system"])
        return "\n".join(text for _, text in self.messages[start:])
