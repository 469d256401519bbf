"""What a front end can tell an agent."""

from typing import Literal

from snaffle.core.messages import Image, Value


class Prompt(Value, frozen=True):
    """Start a turn. During one, it waits for the turn's end."""

    text: str
    images: tuple[Image, ...] = ()


class Steer(Value, frozen=True):
    """Add a message to the running turn, as soon as its current calls have finished."""

    text: str


class Approve(Value, frozen=True):
    """A person's answer to the `ApprovalAsked` event with this `request`."""

    request: str
    answer: Literal["once", "always", "no"]
    reason: str = ""


class Cancel(Value, frozen=True):
    """Stop the running turn, and keep its finished work."""


Command = Prompt | Steer | Approve | Cancel
