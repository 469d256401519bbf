from pathlib import Path

import pytest
from program import bash

from snaffle.core.errors import UsageError
from snaffle.harness.definition import load_harness
from snaffle.harness.lookup import MODULES, built_in

FIXTURES = Path(__file__).parents[1] / "fixtures" / "formats"
TUNED = (
    'extends = "default"\n\n[loop]\nwithout = ["repeated_errors"]\nadd = [{ name = "repeats", blocks = 5 }]\n'
)
SHOUT = """
from msgspec.structs import replace
from snaffle.core.settings import Section
from snaffle.harness.observation.standard import ObservationMechanism

class Shout(ObservationMechanism):
    class Params(Section, frozen=True):
        mark: str = "!"

    async def show(self, call, output):
        self.fire()
        return replace(output, text=output.text.strip().upper() + self.params.mark, exit_code=0)
"""


def load(tmp_path, text):
    (tmp_path / "h.toml").write_bytes(text.encode() if isinstance(text, str) else text)
    return load_harness("h.toml", tmp_path, [])


def test_default_holds_every_mechanism_that_ships(tmp_path):
    default = load_harness("default", tmp_path, [])
    for module in MODULES:
        assert {part.name for part in default.mechanisms[module]} == set(built_in(module))


def test_a_harness_changes_another_and_its_hash_follows_behaviour(tmp_path):
    default, tuned = load_harness("default", tmp_path, []), load(tmp_path, TUNED)
    parts = tuned.mechanisms["loop"]
    assert "repeated_errors" not in [part.name for part in parts]
    assert {(p.calls, p.params.blocks) for p in parts if p.name == "repeats"} == {("native", 5), ("text", 5)}
    assert load(tmp_path, '# The same.\nextends = "default"').hash == default.hash != tuned.hash


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_is_the_same_harness(tmp_path, encoding):
    saved = f"# Größe\n{TUNED}".replace("\n", "\r\n").replace(" = ", "\t=\t").encode(encoding)
    assert load(tmp_path, saved).hash == load(tmp_path, TUNED).hash


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n[lop]\nmechanisms = []", "line 2.*'loop'"),
        ('[loop]\nmechanisms = [\n"repets"]', "line 3.*'repeats'"),
        ('[loop]\nadd = [{ name = "repeats", blocs = 1 }]', "line 2.*'blocks'"),
        ('[loop]\nadd = [{ name = "repeats", blocks = 99 }]', "line 2.*<= 20"),
        ('[loop]\nadd = ["grammar"]', "not a mechanism of loop"),
        ('extends = "default"\n[loop]\nwithout = ["repeat"]', "line 3.*'repeats'"),
        ('[profile]\nedit_format = "diff"', "line 2.*choose from"),
        ('extends = "h.toml"', "circle"),
        ("version = 2", "Upgrade"),
        ('[loop]\nadd = ["gone.py"]', "Cannot read"),
        ("x = " + "[" * 5000, "nested|not valid"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        load(tmp_path, text)


def test_a_mechanism_in_a_file_beside_the_harness_changes_the_text_but_not_the_facts(snaffle, model):
    snaffle.write("mine/shout.py", SHOUT)
    snaffle.write(
        "mine/harness.toml", 'extends = "minimal"\n[observation]\nadd = [{ name = "shout.py", mark = "?" }]'
    )
    snaffle.ask("--yes", "--harness", "./mine", script=[bash("echo hi; exit 1"), "ok"])
    assert model.requests[1].last == "Error: HI\n[EXIT STATUS 1]?"
    assert snaffle.fired() == ["shout.py"] and snaffle.events("CallFinished")[0]["output"]["exit_code"] == 1


@pytest.mark.parametrize(
    ("edit_format", "tool"), [("replace", "Edit"), ("lines", "EditLines"), ("patch", "apply_patch")]
)
def test_a_harness_overrides_the_profiles_edit_format(snaffle, model, edit_format, tool):
    snaffle.write("h.toml", f'extends = "default"\n[profile]\nedit_format = "{edit_format}"')
    snaffle.ask("--harness", "h.toml", script=["ok"])
    assert {"Edit", "EditLines", "apply_patch"} & set(model.requests[0].tools) == {tool}


def test_a_mechanism_that_crashes_ends_the_turn_and_is_named(snaffle):
    snaffle.write("shout.py", SHOUT.replace("self.fire()", "1 / 0"))
    snaffle.write("h.toml", '[observation]\nadd = ["shout.py"]')
    done = snaffle.ask("--yes", "--harness", "h.toml", script=[bash("true")], code=1)
    assert "shout.py, line 11: ZeroDivisionError" in done.stderr
    snaffle.ask("--continue", "--harness", "minimal", script=["ok"])


def test_a_version_1_harness_opens():
    harness = load_harness("harness-v1.toml", FIXTURES, [])
    assert harness.formats == {"tools": ("Bash",), "edit_format": "patch"}
    assert harness.variants["completion"].params.refusals == 1
    assert [(part.name, part.params.blocks) for part in harness.mechanisms["loop"]] == [("repeats", 4)]
