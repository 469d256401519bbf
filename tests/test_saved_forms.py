"""Files as people really type, paste and save them."""

import pytest

from snaffle.core.errors import UsageError
from snaffle.core.jsonfile import parse_json
from snaffle.core.settings import Settings
from snaffle.core.tomlfile import TomlFile
from snaffle.evaluate.local import dockerfile
from snaffle.evaluate.task import load_task
from snaffle.guard.handlers import parse_hooks
from snaffle.harness.definition import load_harness


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (TomlFile, "```toml\na = 1\n```", "Markdown fence"),
        (TomlFile, "a = 1\nb =\xa02", r"U\+00A0 is not a plain space.*line 2"),
        (TomlFile, "a = “b”", "straight double quotes"),
        (TomlFile, 'version = "1"', "bare whole number"),
        (lambda *given: TomlFile(*given).convert(Settings), 'max_turns = "5"', "without quotes"),
        (parse_json, "```json\n{}\n```", "Markdown fence"),
        (parse_json, '{\n"a":\xa01}', r"line 2.*U\+00A0 is not a plain space"),
        (
            lambda *given: dockerfile.parse(*given, lambda image: ({}, "/")),
            "FROM x\nRUN <<EOF\nls\nEOF \n",
            "Remove the spaces",
        ),
    ],
)
def test_a_refusal_names_the_cause(parse, text, cause):
    with pytest.raises(UsageError, match=cause):
        parse(text, "file")


@pytest.mark.parametrize(
    ("matcher", "missed"),
    [("BASH", "Bash"), ("Bash.", "Bash"), ("Ｂａｓｈ", "Bash"), ("Edit|write", "Write"), ("Bash|bash", None)],
)
def test_a_matcher_that_misses_its_tool_is_warned_of(matcher, missed):
    hooks, warnings = parse_hooks({"PreToolUse": [{"matcher": matcher, "command": "true"}]}, "file")
    expected = [f"file: a PreToolUse hook never runs for {missed}. Spell it so."] if missed else []
    assert (len(hooks), warnings) == (1, expected)


def test_a_hook_that_could_not_start_is_warned_of():
    hooks, warnings = parse_hooks({"Stop": [{"command": "true\0"}]}, "file")
    assert not hooks and "NUL" in warnings[0]


@pytest.mark.parametrize(("written", "split"), [("Test", "test"), ("ｄｅｖ.", "dev"), ("train", None)])
def test_a_tasks_split_is_read_in_any_case(tmp_path, written, split):
    (tmp_path / "instruction.md").write_text("Do it.")
    (tmp_path / "task.toml").write_text(f'[metadata]\nsplit = "{written}"', encoding="utf-8")
    assert load_task(tmp_path).split == split


def test_a_harness_that_extends_a_misspelt_one_is_named(tmp_path):
    (tmp_path / "mine.toml").write_text('\nextends = "MINIMAL"')
    with pytest.raises(UsageError, match=r"mine.toml, line 2: .*Did you mean 'minimal'"):
        load_harness("mine.toml", tmp_path, [])
