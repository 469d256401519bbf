import json

import click
import pytest

from snaffle.apps.cli.compare import command
from snaffle.core.errors import UsageError


@pytest.fixture
def compare(host, monkeypatch, capsys):
    monkeypatch.chdir(host.workspace)

    def run(*arguments):
        command.main(arguments, standalone_mode=False)
        return capsys.readouterr().out

    return run


def test_an_interval_that_holds_zero_demonstrates_nothing(runs, compare):
    runs("old").add("m", "1 0 0 0 1 1 0 0")
    runs("new").add("m", "1 1 1 0 0 1 0 0")
    said = compare("old", "new")
    assert "new: m default against old: m default: no demonstrated difference." in said
    assert "+12.5 points" in said
    assert "Higher on 2 tasks: 1, 2.\nLower on 1 task: 4." in said
    assert "noise" not in said


def test_a_clear_gain_is_called_one_in_either_direction(runs, compare):
    runs("old").add("m", "0 " * 15 + "1 " * 15)
    runs("new").add("m", "1 " * 30)
    for order, verdict, gap in ((("old", "new"), "better", 0.5), (("new", "old"), "worse", -0.5)):
        (pairing,) = json.loads(compare(*order, "--json"))["pairings"]
        assert (pairing["verdict"], pairing["gap"]["value"]) == (verdict, gap)


def test_a_small_gap_is_flagged_even_when_it_is_demonstrated(runs, compare):
    runs("old").add("m", "0 " * 8 + "1 " * 292)
    runs("new").add("m", "1 " * 300)
    said = compare("old", "new")
    assert ": better." in said
    assert "within infrastructure noise" in said


def test_unpaired_changed_and_lost_tasks_and_unlike_limits_are_named(runs, compare):
    runs("old").add("m", {"same": "1", "lost": "E", "edited": "0", "alone": "0"}).plan()
    runs("new").add("m", {"same": "1", "lost": "1"}).add("m", {"edited": "1"}, task_hash="x").plan(
        time_scale=2
    )
    said = compare("old", "new")
    for part in (
        "2 paired tasks",
        "1 task: alone",
        "differ: 1 task: edited",
        "without errors: +0.0",
        "different time",
    ):
        assert part in said


def test_one_matrix_is_compared_with_its_first_set_up_and_says_how_many_tasks_it_lacks(runs, compare):
    runs().add("z", "1 " * 30, cost=1.0).add("a", "0 " + "1 " * 29).plan("z", "a")
    said = compare("run")
    assert "a default against z default" in said
    assert "more tasks would show it within 5 points" in said
    assert "within 20 points of it: a default" in compare("run", "--margin", "20")
    turned = compare("run", "--setup", "a default", "--setup", "z default")
    assert "z default against a default" in turned


def test_two_runs_of_a_matrix_are_paired_like_with_like(runs, compare):
    for name in ("x/run", "y/run"):
        runs(name).add("a", "1").add("b", "0")
    pairings = json.loads(compare("x/run", "y/run", "--json"))["pairings"]
    assert [(p["before"]["name"], p["after"]["name"]) for p in pairings] == [
        (f"run #1: {model} default", f"run #2: {model} default") for model in "ab"
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("old", "only one set-up"),
        ("old nowhere", "holds no run"),
        ("old other", "share no task"),
        ("old empty", "no finished trial"),
        ("old old --setup m-default", "Did you mean 'm default'"),
        ("old old --margin nan", "above 0"),
    ],
)
def test_what_cannot_be_compared_is_refused(runs, compare, arguments, message):
    runs("old").add("m", "1")
    runs("other").add("m", {"else": "1"})
    runs("empty").plan()
    with pytest.raises((UsageError, click.UsageError), match=message):
        compare(*arguments.split())
