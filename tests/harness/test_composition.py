"""A model's choice of the optional mechanisms that suit a task."""

import pytest
from evolve.world import mechanism
from program import call

from snaffle.testing import Answer, Failure

HARNESS = """\
extends = "default"
[context]
add = [{ name = "sql.py", suits = "work on databases" }, { name = "css.py", suits = "work on styles" }]
"""


@pytest.fixture(autouse=True)
def _harness(snaffle):
    snaffle.write("h/harness.toml", HARNESS)
    for name in ("sql", "css"):
        snaffle.write(f"h/{name}.py", mechanism(f"HINT-{name}"))


def bundles(snaffle):
    return [event["data"] for event in snaffle.events("Recorded") if event["topic"] == "bundle"]


def test_the_choice_is_made_once_from_the_start_of_the_task_and_survives_a_resume(snaffle):
    task = "Mend the query. " + "x" * 2000 + " TAIL"
    snaffle.ask("--harness", "./h", "--yes", prompt=task, script=["These: [1]", "Done."])
    snaffle.ask("--continue", "--yes", prompt="Now the styles.", script=["Done."])
    choice, first, second = snaffle.model.requests
    assert "Mend the query." in choice.text and "TAIL" not in choice.text
    assert "1. work on databases\n2. work on styles" in choice.last
    assert [request.text.count("HINT-sql") for request in (first, second)] == [1, 2]
    assert "HINT-css" not in second.text and "work on" not in second.text
    assert second.messages[: len(first.messages)] == first.messages
    offered = ["context:sql.py", "context:css.py"]
    assert bundles(snaffle) == [{"offered": offered, "chosen": offered[:1], "problem": ""}]
    assert [event["purpose"] for event in snaffle.events("Spent")] == ["bundle"]


def test_a_subagent_has_its_parents_bundle(snaffle):
    helper = call("Agent", description="Look", prompt="Look around.")
    snaffle.ask("--harness", "./h", "--yes", script=["[2]", helper, "Seen.", "Done."])
    inner = snaffle.model.requests[2].text
    assert "Do the task." not in inner and "HINT-css" in inner and "HINT-sql" not in inner


@pytest.mark.parametrize(
    "answer", ["The first.", "[1, 3]", "[0]", "[1] or [2]", Answer("[1]", stop="length"), Failure(400, "No.")]
)
def test_any_trouble_leaves_them_all_off(snaffle, answer):
    done = snaffle.ask("--harness", "./h", "--yes", script=[answer, "Done."])
    [bundle] = bundles(snaffle)
    assert bundle["problem"] and not bundle["chosen"] and "stay off" in done.stderr
    assert "HINT" not in snaffle.model.requests[-1].text


def test_with_none_chosen_the_request_is_that_of_the_harness_without_them(snaffle):
    snaffle.ask("--harness", "./h", "--yes", script=["[]", "Done."])
    assert bundles(snaffle)[0]["problem"] == ""
    snaffle.ask("--yes", script=["Done."])
    _, optional, plain = snaffle.model.requests
    assert optional.text == plain.text and not bundles(snaffle)


def test_suits_is_checked_exported_and_can_be_taken_back(snaffle):
    snaffle.write("bad.toml", '[loop]\nmechanisms = [{ name = "repeats", suits = 3 }]\n')
    assert "say in words" in snaffle.ask("--harness", "bad.toml", code=2).stderr
    snaffle("harness", "export", "./h", "team")
    assert 'suits = "work on styles"' in snaffle.read("team/harness.toml")
    always = '[{ name = "sql.py", suits = "" }, { name = "css.py", suits = "" }]'
    snaffle.write("h/all.toml", f'extends = "./harness.toml"\n[context]\nadd = {always}\n')
    snaffle.ask("--harness", "h/all.toml", "--yes", script=["Done."])
    [request] = snaffle.model.requests
    assert "HINT-sql" in request.text and "HINT-css" in request.text
