import pytest
from hypothesis import given
from hypothesis import strategies as st

from snaffle.tools.shell.folding import fold


@pytest.mark.parametrize(
    ("raw", "folded"),
    [
        ("\x1b[1;31mred\x1b[0m \x1b]8;;http://x\x1b\\link\x1b]8;;\x07\x1b(B", "red link"),
        (" 10%\r 50%\r100%\ndone\n", "100%\ndone\n"),
        ("50%\r100%\r    \r\n", "100%\n"),
        ("1/2\x1b[2K\x1b[1G2/2", "2/2"),
        ("a\r\nb\r\n", "a\nb\n"),
        ("N\bNA\bA |\b/\b-", "NA -"),
        ("top\n" + "again\n" * 500 + "end", "top\nagain\n[the line above repeats 499 more times]\nend"),
        ("again\n" * 9, "again\n" * 9),
        ("0\n" * 12, "0\n" * 12),
        ("\x1b]never closed\nnext", "never closed\nnext"),
    ],
)
def test_folding(raw, folded):
    assert fold(raw) == folded


@given(st.lists(st.text(st.characters(exclude_characters="\x1b\r\b\n")), unique=True))
def test_plain_text_is_unchanged(lines):
    assert fold("\n".join(lines)) == "\n".join(lines)


@given(st.text("\x1b[]0;mKP\\\x07\r\b\n a"))
def test_no_control_is_left_and_nothing_grows(text):
    folded = fold(text)
    assert not set(folded) & set("\x1b\r\b") and len(folded) <= len(text)
