import asyncio
import base64
import io

import pytest
from PIL import Image

from snaffle.core.errors import ToolError
from snaffle.core.tool import Invocation
from snaffle.tools.files.catalog import file_tools


def test_pages_join_up_to_the_whole_file(replacer):
    replacer.file("f", "".join(f"{'x' * 90}{n}\n" for n in range(1, 501)))
    *first, note = replacer.call("Read", file_path="f").text.split("\n")
    assert note == f"[The file has 500 lines. Read on with offset={len(first) + 1}.]"
    second = replacer.call("Read", file_path="f", offset=len(first) + 1).text.split("\n")
    assert first + second == [f"{n}|{'x' * 90}{n}" for n in range(1, 501)]


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_a_file_reads_the_same_however_it_was_saved(replacer, codec):
    replacer.file("f", "größe €\r\n\r\n\tend".encode(codec))
    assert replacer.call("Read", file_path="f").text == "1|größe €\n2|\n3|\tend"


def test_an_empty_file_and_a_wrong_offset_are_named(replacer):
    replacer.file("empty", "")
    replacer.file("f", "a\nb\n")
    assert replacer.call("Read", file_path="empty").text == "[The file is empty.]"
    for offset, reason in [(3, "ends at line 2"), (-1, "from 1"), (10**30, "from 1")]:
        with pytest.raises(ToolError, match=reason):
            replacer.call("Read", file_path="f", offset=offset)


def test_a_cut_line_still_has_a_working_anchor(liner):
    path = liner.file("f", "x" * 9000 + "\nb\n")
    liner.edit("f", "x", "short")
    assert path.read_text() == "short\nb\n"


def test_paths_are_relative_to_the_shells_folder(replacer):
    replacer.workspace.cwd = replacer.file("sub/f", "inner\n").parent
    top = replacer.file("top", "outer\n")
    assert replacer.call("Read", file_path="f").text == "1|inner"
    with pytest.raises(ToolError, match=f"Did you mean {top}"):
        replacer.call("Read", file_path="top")


@pytest.mark.parametrize(
    ("name", "size", "sent", "media_type"),
    [
        ("a.png", (40, 20), (40, 20), "image/png"),
        ("a.jpg", (3136, 100), (1568, 50), "image/jpeg"),
        ("a.gif", (8, 8), (8, 8), "image/png"),
        ("a.bmp", (8, 8), (8, 8), "image/png"),
    ],
)
def test_images_are_scaled_and_converted(replacer, name, size, sent, media_type):
    Image.new("RGB", size, "red").save(replacer.workspace.root / name)
    (image,) = replacer.call("Read", file_path=name).images
    assert image.media_type == media_type
    assert Image.open(io.BytesIO(base64.b64decode(image.data))).size == sent


def test_an_image_is_refused_if_damaged_or_the_model_is_blind(replacer):
    path = replacer.workspace.root / "a.png"
    Image.effect_noise((64, 64), 50).save(path)
    blind = file_tools(replacer.workspace, "replace", images=False)["Read"]
    with pytest.raises(ToolError, match="cannot see images"):
        asyncio.run(blind.run(Invocation("1", "Read", {"file_path": "a.png"})))
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ToolError, match="damaged"):
        replacer.call("Read", file_path="a.png")
