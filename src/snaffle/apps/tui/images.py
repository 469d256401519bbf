"""Pictures for a prompt: a file dropped on the terminal, or what the clipboard holds."""

import os
import re
import shlex
import shutil
import tempfile
from typing import BinaryIO
from urllib.parse import unquote

from snaffle.core.errors import UsageError
from snaffle.core.host import Host
from snaffle.core.messages import Image
from snaffle.system.executor import Executor

_SUFFIX = re.compile(r"\.(png|jpe?g|gif|webp|bmp|tiff?)['\"]?\Z", re.IGNORECASE)
_LARGEST = 50_000_000
_READERS = (
    ("wl-paste", "--no-newline", "--type", "image/png"),
    ("xclip", "-selection", "clipboard", "-target", "image/png", "-out"),
    ("osascript", "-e", "the clipboard as «class PNGf»"),
)


def dropped(text: str, host: Host) -> Image | None:
    """The picture that a pasted path names, in any of the ways in which terminals quote one."""
    text = text.strip()
    if len(text) > 4096 or "\0" in text or not _SUFFIX.search(text):
        return None
    try:
        unquoted = " ".join(shlex.split(text))
    except ValueError:
        unquoted = text
    for name in (text, unquoted, unquote(text.removeprefix("file://"))):
        if name.startswith(("/", "~/")) and os.path.isfile(path := host.resolve(name)):
            try:
                with path.open("rb") as file:
                    return _read(file, path.name)
            except OSError as error:
                raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    return None


async def from_clipboard(host: Host) -> Image:
    readers = [argv for argv in _READERS if shutil.which(argv[0], path=host.env.get("PATH"))]
    if not readers:
        raise UsageError("Pasting a picture needs wl-paste or xclip. Or drop its file here.")
    for argv in readers:
        done = await Executor(host.env).run(argv, cwd=host.workspace, timeout=5, limit=_LARGEST)
        if done.exit_code == 0 and done.stdout:
            spelled = re.match(rb"\W*data PNGf((?:[0-9A-F]{2})+)", done.stdout)  # by osascript
            with tempfile.TemporaryFile() as file:
                file.write(bytes.fromhex(spelled[1].decode()) if spelled else done.stdout)
                file.flush()
                return _read(file, "The clipboard")
    raise UsageError("The clipboard holds no picture. For text, use your terminal's own paste.")


def _read(file: BinaryIO, name: str) -> Image:
    from snaffle.tools.files.images import read_image

    return read_image(file, name).images[0]
