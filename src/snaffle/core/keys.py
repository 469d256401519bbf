"""Provider keys: which variables hold them, and keeping their values out of text."""

import contextlib
import mmap
import os
from collections.abc import Mapping

KEY_VARIABLES = frozenset(
    {
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "DEEPSEEK_API_KEY",
        "GEMINI_API_KEY",
        "GOOGLE_API_KEY",
        "HF_TOKEN",
        "HUGGING_FACE_HUB_TOKEN",
        "KIMI_API_KEY",
        "MOONSHOT_API_KEY",
        "OLLAMA_API_KEY",
        "OPENAI_API_KEY",
        "OPENROUTER_API_KEY",
        "SNAFFLE_API_KEY",
        "ZAI_API_KEY",
    }
)
# Shorter values are placeholders such as "dummy", and hiding them would mangle ordinary text.
_SHORTEST_KEY = 12


def _values(env: Mapping[str, str]) -> dict[str, str]:
    found = ((name, env.get(name, "").strip()) for name in sorted(KEY_VARIABLES))
    return {value: name for name, value in found if len(value) >= _SHORTEST_KEY}


def without_keys(env: Mapping[str, str]) -> dict[str, str]:
    """The environment less the key variables, and any other variable that holds a copy of a key."""
    keys = _values(env)
    return {
        name: value
        for name, value in env.items()
        if name not in KEY_VARIABLES and not any(key in value for key in keys)
    }


class Redactor:
    """Replaces the keys of one environment wherever they turn up, as in the output of `cat .env`."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._keys = _values(env)

    def __call__(self, text: str) -> str:
        for key, name in self._keys.items():
            text = text.replace(key, f"[hidden: {name}]")
        return text

    def would_erase(self, path: str, text: str) -> bool:
        """Whether `text` has our placeholder for a key that the file really holds."""
        keys = [os.fsencode(key) for key in self._keys if self(key) in text]
        if not keys or not os.path.isfile(path):
            return False
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return any(key in line for line in file for key in keys)
        return False

    def mask_file(self, path: str) -> None:
        """Overwrite the keys in a file, in place, since a running job may still be adding to it."""
        if not self._keys:
            return
        with (
            contextlib.suppress(OSError, ValueError),
            open(path, "r+b") as file,
            mmap.mmap(file.fileno(), 0) as data,
        ):
            for key in map(os.fsencode, self._keys):
                at = 0
                while (at := data.find(key, at)) >= 0:
                    data[at : at + len(key)] = b"*" * len(key)
                    at += len(key)
