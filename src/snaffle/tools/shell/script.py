"""How a command reaches a shell, and how the shell's last folder comes back."""

import os
import shutil
from pathlib import Path

from snaffle.core.errors import ToolError
from snaffle.core.messages import Json
from snaffle.core.text import well_formed
from snaffle.system.trees import MARK_LIMIT

_LONGEST_COMMAND = 10_000_000
_FITS_ANY_PIPE = 4096

UNATTENDED = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER", "SYSTEMD_PAGER", "AWS_PAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    "DEBIAN_FRONTEND": "noninteractive",
    "GCM_INTERACTIVE": "never",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
    "SSH_ASKPASS_REQUIRE": "never",
    "TERM": "dumb",
}


def command_of(arguments: Json) -> str:
    command = arguments.get("command")
    if not isinstance(command, str) or not command.strip():
        raise ToolError("`command` is empty. Give the shell command to run.")
    if "\0" in command:
        raise ToolError("The command holds a NUL character, which no shell takes. Use printf '\\0' instead.")
    if len(command) > _LONGEST_COMMAND:
        raise ToolError(f"The command is over the limit of {_LONGEST_COMMAND:,} characters. Split it up.")
    return well_formed(command)


def find_shell(path: str | None) -> str:
    return shutil.which("bash", path=path) or shutil.which("bash", path=os.defpath) or "/bin/sh"


def shell_argv(shell: str) -> list[str]:
    """A shell that runs what is on its stdin, prints to stdout alone, and reports its folder on stderr.

    As an argument the command would be limited in size, and `pkill -f WORD` in it would match its own shell.
    All is on one line, so that errors give the command's own line numbers.
    """
    name = os.path.basename(shell)
    read, channel = ("IFS= read -rd '' __run", 217) if name == "bash" else ("__run=$(cat)", 8)
    report = f'printf "\\0%s\\0" "${{PWD-}}" >&{channel} || :'
    script = (
        f"{MARK_LIMIT}; {read}; exec </dev/null {channel}>&2 2>&1; trap '{{ {report}; }} 2>/dev/null' EXIT; "
        # Once more at the end, as the command may have set a trap of its own.
        f'eval "$__run"; {{ __run=$?; set +x; {report}; }} 2>/dev/null; exit $__run'
    )
    # Bash reads ~/.bashrc even for -c when it believes that sshd started it.
    return [shell, *(["--norc"] if name == "bash" else []), "-c", script, name]


def as_stdin(command: str) -> int:
    """A descriptor to read the command from, made without waiting for the reader."""
    data = command.encode()
    if len(data) <= _FITS_ANY_PIPE:
        reader, writer = os.pipe()
        os.write(writer, data)
        os.close(writer)
        return reader
    import tempfile

    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        return os.dup(file.fileno())


def parse_report(data: bytes) -> tuple[bytes, Path | None]:
    """What went wrong before the shell started, and the folder in which it ended."""
    errors, *rest = data.split(b"\0")
    known = len(rest) >= 2 and rest[-2].startswith(b"/")
    return errors, Path(os.fsdecode(rest[-2])) if known else None
