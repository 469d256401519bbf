import asyncio

import pytest

from snaffle.core.tool import Invocation
from snaffle.tools.files.catalog import EDIT_FORMATS, file_tools


class Model:
    """Calls the file tools of one edit format, and keeps `seen` as the kernel does."""

    def __init__(self, workspace, edit_format):
        self.workspace, self.format = workspace, edit_format
        self.tools = file_tools(workspace, edit_format, images=True)

    def file(self, name, data):
        path = self.workspace.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    def call(self, tool, **arguments):
        output = asyncio.run(self.tools[tool].run(Invocation("1", tool, arguments)))
        self.workspace.seen.update(output.seen)
        return output

    def patch(self, body):
        return self.call("apply_patch", input=f"*** Begin Patch\n{body}\n*** End Patch")

    def anchors(self, name):
        return [row.partition("|")[0] for row in self.call("Read", file_path=name).text.split("\n")]

    def edit(self, name, old, new, line=1):
        """Change whole lines. Only the line format uses `line`, the place at which `old` starts."""
        if self.format == "replace":
            return self.call("Edit", file_path=name, old_string=old, new_string=new)
        if self.format == "lines":
            anchors = self.anchors(name)
            edit = {
                "start": anchors[line - 1],
                "end": anchors[line - 1 + old.count("\n")],
                "text": new + "\n",
            }
            return self.call("EditLines", file_path=name, edits=[edit])
        olds, news = old.split("\n"), new.split("\n")
        shared = int(olds[0] == news[0])
        rows = [" " + row for row in olds[:shared]]
        rows += ["-" + row for row in olds[shared:]] + ["+" + row for row in news[shared:]]
        return self.patch("\n".join([f"*** Update File: {name}", "@@", *rows]))

    def overwrite(self, name, line):
        if self.format.startswith("patch"):
            return self.patch(f"*** Add File: {name}\n+{line}")
        return self.call("Write", file_path=name, content=line + "\n")


@pytest.fixture(params=EDIT_FORMATS)
def model(request, workspace):
    return Model(workspace, request.param)


@pytest.fixture(params=[name for name in EDIT_FORMATS if name != "lines"])
def quoter(request, workspace):
    """The formats that find their place by quoting text."""
    return Model(workspace, request.param)


@pytest.fixture
def replacer(workspace):
    return Model(workspace, "replace")


@pytest.fixture
def liner(workspace):
    return Model(workspace, "lines")


@pytest.fixture
def patcher(workspace):
    return Model(workspace, "patch")
