import random
import tomllib
from pathlib import Path

import pytest

from snaffle.evaluate.starter.source import categories

pytestmark = pytest.mark.needs("bwrap", "git")

NAMES = [task.name for category in categories(None) for task in category.tasks]
ANSWERS = tomllib.loads(Path(__file__).with_name("answers.toml").read_text())
HELPERS = """
source <(sed '/^}/q' /solution/solve.sh)
solve() { /solution/solve.sh; }
slip() { solve; swap "$@"; }
"""


def sampled(names, count):
    """A seeded few run by default, and the rest under `slow`."""
    sample = random.Random(0).sample(sorted(names), count)
    return [name if name in sample else pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", sampled(NAMES, 8))
def test_the_solution_scores_one_and_doing_nothing_scores_zero(attempt, name):
    reward, output = attempt(name, "/solution/solve.sh")
    assert reward == 1, output
    assert attempt(name, "true")[0] == 0


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", sampled(ANSWERS["wrong"], 3))
def test_a_plausible_mistake_scores_zero(attempt, name):
    assert attempt(name, HELPERS + ANSWERS["wrong"][name])[0] == 0


@pytest.mark.parametrize("name", sampled(ANSWERS["right"], 2))
def test_another_right_answer_scores_one(attempt, name):
    reward, output = attempt(name, HELPERS + ANSWERS["right"][name])
    assert reward == 1, output


@pytest.mark.parametrize("code", ["raise SystemExit(0)", "import os; os._exit(0)"])
def test_code_that_ends_the_check_early_scores_zero(attempt, code):
    assert attempt("inclusive-total", f"echo '{code}' > steps.py")[0] == 0


def test_a_right_fix_with_a_gutted_visible_test_scores_zero(attempt):
    assert attempt("search-stops-early", "/solution/solve.sh; : > test_shelf.py")[0] == 0


def test_byte_code_from_before_an_edit_does_not_hide_the_fix(attempt):
    same_size_and_time = """
        python3 -c 'import journal'; cp -p journal.py /tmp/old
        /solution/solve.sh; touch -r /tmp/old journal.py
    """
    assert attempt("journal-overwritten", same_size_and_time)[0] == 1


def test_the_setup_script_is_gone_before_the_agent_starts(attempt):
    assert attempt("sweep-temp-files", "[ ! -e .setup.sh ] && /solution/solve.sh")[0] == 1
