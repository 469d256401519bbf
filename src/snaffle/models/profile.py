"""What differs between families of models."""

from typing import Literal

from snaffle.core.settings import Count, Section

EditFormat = Literal["replace", "lines", "patch", "patch-freeform", "patch-native"]
CallFormat = Literal["native", "text"]


class Profile(Section, frozen=True):
    name: str = ""
    version: int = 1
    match: tuple[str, ...] = ()

    # Defaults that a harness may override.
    edit_format: EditFormat = "replace"
    call_format: CallFormat = "native"  # `text` asks for one bash block in each reply
    tools: tuple[str, ...] | None = None  # canonical names; None offers all

    context_window: Count = 128_000
    max_output: Count = 16_000
    images: bool = True
